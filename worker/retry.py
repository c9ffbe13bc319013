"""Waits out outages. The libraries' own retries are off, so this is the only back-off."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from worker.errors import Outage
from worker.telemetry import Telemetry

_Result = TypeVar("_Result")


def backoff(failures: int) -> float:
    """Seconds to wait: doubling from 0.2 to 5, with jitter."""
    return min(5.0, 0.1 * 2.0 ** min(failures, 6)) * random.uniform(0.5, 1)


class Retrier:
    def __init__(self, telemetry: Telemetry, patience: float | None = None) -> None:
        """`patience` is how many seconds an operation may keep failing; None is for ever."""
        self._health, self._latency = telemetry.health, telemetry.metrics.store_latency
        self._patience = patience

    async def call(
        self, store: str, operation: str, attempt: Callable[[], Awaitable[_Result]]
    ) -> _Result:
        first_try = time.monotonic()
        try:
            for failures in itertools.count(1):
                started = time.monotonic()
                try:
                    result = await attempt()
                    break
                except Outage as outage:
                    if (
                        self._patience is not None
                        and time.monotonic() - first_try >= self._patience
                    ):
                        raise
                    self._health.failing(attempt, outage)
                await asyncio.sleep(backoff(failures))
            self._latency.labels(store, operation).observe(time.monotonic() - started)
            self._health.working(attempt, store)
            return result
        finally:
            self._health.abandoned(attempt)
