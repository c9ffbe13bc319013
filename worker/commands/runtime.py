"""What every command needs from the process: an event loop, signals, and errors on one line."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TextIO

import uvloop

from worker.errors import Problem, first_leaf
from worker.invocation import Invocation
from worker.settings import Settings, load
from worker.telemetry import Telemetry
from worker.telemetry.logs import LibraryLogs, make_logger
from worker.terminal import printable
from worker.timeouts import Timeouts
from worker.wiring import Clients, assembled


def execute(command: Coroutine[Any, Any, int]) -> int:
    """Run a command, and return its exit code."""
    # A batch is many short-lived objects without cycles. At the default pace, collecting is half the work.
    gc.freeze()
    gc.set_threshold(50_000, 20)
    # Not asyncio.run, which waits for leftover tasks: aiokafka's ignore cancellation while a broker is down.
    loop = uvloop.new_event_loop()
    task = loop.create_task(command)
    on_signals(loop, task.cancel)
    try:
        return loop.run_until_complete(task)
    except (asyncio.CancelledError, KeyboardInterrupt):
        print("Interrupted. It is safe to run the command again.", file=sys.stderr)
        return 130
    except Exception as error:
        if isinstance(problem := first_leaf(error), BrokenPipeError):
            raise problem from None  # as after `| head`; typer ends quietly on it
        if not isinstance(problem, Problem):
            raise
        print(f"error: {printable(str(problem))}", file=sys.stderr)
        return problem.exit_code


def on_signals(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, action)


def telemetry_for(settings: Settings, timeouts: Timeouts, stream: TextIO) -> Telemetry:
    log = make_logger(settings.log, stream)
    logging.basicConfig(handlers=[LibraryLogs(log)], force=True)
    logging.captureWarnings(True)
    return Telemetry(log, timeouts)


@asynccontextmanager
async def connected(
    invocation: Invocation, *blocks: str, retry_timeout: float | None = None
) -> AsyncIterator[Clients]:
    """The clients for a command that uses these blocks of the settings."""
    timeouts = invocation.timeouts
    if retry_timeout is None:
        retry_timeout = timeouts.command_retry
    settings = load(invocation.config, os.environ)
    settings.require(*blocks)
    telemetry = telemetry_for(settings, timeouts, sys.stderr)
    telemetry.health.logs_outages = False  # the one that ends the command is its error
    async with assembled(settings, telemetry, timeouts, retry_timeout) as clients:
        yield clients
