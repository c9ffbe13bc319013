"""What every command needs from the process: an event loop, signals, and errors on one line."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvloop

from worker.errors import Problem, explain, first_leaf, locate
from worker.invocation import Invocation
from worker.settings import LiveSettings, Settings
from worker.telemetry import Telemetry
from worker.telemetry.library_logs import LibraryLogs
from worker.telemetry.logs import Stream, make_logger
from worker.telemetry.repeats import Repeats
from worker.telemetry.scrubber import Scrubber
from worker.terminal import printable
from worker.timeouts import Timeouts
from worker.wiring import Clients, assembled


def execute(command: Coroutine[Any, Any, int]) -> int:
    """Run a command, and return its exit code."""
    # A batch is many short-lived objects without cycles. At the default pace, collecting them
    # is half the work.
    gc.freeze()
    gc.set_threshold(50_000, 20)
    # Not asyncio.run, which waits for leftover tasks: aiokafka's ignore cancellation while a
    # broker is down.
    loop = uvloop.new_event_loop()
    task = loop.create_task(command)
    try:
        with on_signals(loop, task.cancel, Timeouts().shutdown):
            return loop.run_until_complete(task)
    except (asyncio.CancelledError, KeyboardInterrupt):
        print("Interrupted. It is safe to run the command again.", file=sys.stderr)
        return 130
    except Exception as error:
        if isinstance(cause := first_leaf(error), BrokenPipeError):
            raise cause from None  # as after `| head`; typer ends quietly on it
        problem = as_problem(cause)
        print(f"error: {printable(str(problem))}", file=sys.stderr)
        return problem.exit_code


def as_problem(error: BaseException) -> Problem:
    """For an error that did not pass `scrubbed_errors`, and whose text could hold a secret."""
    if isinstance(error, Problem):
        return error
    return Problem(f"unexpected {type(error).__name__} (at {locate(error)})")


@contextmanager
def scrubbed_errors(telemetry: Telemetry) -> Iterator[None]:
    """Whatever the block raises leaves it as one Problem, without secrets."""
    try:
        yield
    except Exception as error:
        cause = first_leaf(error)
        if isinstance(cause, BrokenPipeError):
            raise
        problem = cause if isinstance(cause, Problem) else Problem()
        problem.args = (telemetry.scrub(explain(cause)),)
        raise problem from None


@contextmanager
def on_signals(
    loop: asyncio.AbstractEventLoop, action: Callable[[], object], deadline: float
) -> Iterator[None]:
    """On SIGINT or SIGTERM, run `action`, and exit with 1 if still alive after `deadline`."""
    signalled = False

    def handle(*_: object) -> None:
        nonlocal signalled
        if not signalled:
            signalled = True
            # This timer needs neither the event loop nor the interpreter's lock. Its report
            # is discarded, as standard error may be the very pipe that is full.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            faulthandler.dump_traceback_later(deadline, file=nowhere, exit=True)
        loop.call_soon_threadsafe(action)

    # Not the event loop's signal handlers, which do not run while it is blocked.
    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            # A second signal must not turn a clean exit into a kill.
            signal.signal(number, signal.SIG_IGN if signalled else handler)


def telemetry_for(
    settings: Callable[[], Settings], timeouts: Timeouts, stream: Stream
) -> Telemetry:
    scrub = Scrubber(settings).scrub
    telemetry = Telemetry(make_logger(settings().log, stream, scrub), timeouts, scrub)
    handler = LibraryLogs(telemetry, Repeats(timeouts.repeat_log_after))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    return telemetry


@asynccontextmanager
async def connected(
    invocation: Invocation, *blocks: str, retry_timeout: float | None = None
) -> AsyncIterator[Clients]:
    """The clients for a command that uses these blocks of the settings."""
    timeouts = invocation.timeouts
    if retry_timeout is None:
        retry_timeout = timeouts.command_retry
    live = LiveSettings(invocation.config, os.environ)
    live.current.require(*blocks)
    telemetry = telemetry_for(lambda: live.current, timeouts, sys.stderr)
    telemetry.health.logs_outages = False  # the one that ends the command is its error
    with scrubbed_errors(telemetry):
        async with assembled(live, telemetry, timeouts, retry_timeout) as clients:
            yield clients
