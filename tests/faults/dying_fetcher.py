"""The worker, with a switch that no broker has: SIGUSR1 ends aiokafka's fetch tasks without a sound."""

import gc
import signal

from aiokafka.consumer.fetcher import Fetcher

from worker.cli import app


def kill_fetchers(*_):
    for fetcher in gc.get_objects():
        if isinstance(fetcher, Fetcher):
            fetcher._fetch_task.get_loop().call_soon_threadsafe(fetcher._fetch_task.cancel)


signal.signal(signal.SIGUSR1, kill_fetchers)
app()
