"""Bounds the load that whole passes put on a server that also serves live users."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

_CREDIT_PER_INSTANCE = 0.0001
"""Seconds of a pass that an ended instance pays for. It adds up only under a backlog."""
_MOST_CREDIT = 2.0
_LONGEST_NAP = 5
"""Seconds until the share is asked for again."""


class Pacer:
    """A pass spends a server's CPU time. The next waits until time or new work has paid it back."""

    def __init__(self, share: Callable[[], float]) -> None:
        """`share` gives the part of one core that passes may take."""
        self._share = share
        self._credit = 0.0
        self._as_of = time.monotonic()
        self._changed = asyncio.Event()

    def spend(self, cpu_seconds: float) -> None:
        self._credit -= cpu_seconds

    def earn(self, instances: int) -> None:
        self._credit = min(self._credit + instances * _CREDIT_PER_INSTANCE, _MOST_CREDIT)
        self._changed.set()

    def skip_rest(self) -> None:
        self._credit = _MOST_CREDIT
        self._changed.set()

    async def rest(self) -> None:
        while True:
            now = time.monotonic()
            if self._credit < 0:  # time pays off a debt, but is not saved up for a burst
                self._credit = min(0, self._credit + (now - self._as_of) * self._share())
            self._as_of = now
            if self._credit >= 0:
                return
            seconds = -self._credit / self._share() + 0.001
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, _LONGEST_NAP)):
                    await self._changed.wait()
