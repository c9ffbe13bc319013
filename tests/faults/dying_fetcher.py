"""The worker, with a switch that no broker has: SIGUSR1 silently ends aiokafka's fetching."""

import gc
import signal

from aiokafka.consumer.fetcher import Fetcher

from worker.cli import app
from worker.timeouts import Timeouts


def kill_fetchers(*_):
    for fetcher in gc.get_objects():
        if isinstance(fetcher, Fetcher):
            fetcher._fetch_task.get_loop().call_soon_threadsafe(fetcher._fetch_task.cancel)


signal.signal(signal.SIGUSR1, kill_fetchers)
app(obj=Timeouts(kafka_fetch=3))
