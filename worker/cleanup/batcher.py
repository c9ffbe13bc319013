"""Merges the work of concurrent callers: one item when idle, with no wait, and thousands under a backlog."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

_Item = TypeVar("_Item")

_OVERTAKE_AFTER = 2
"""Seconds until the next batch may start beside a slow one."""


class Batcher(Generic[_Item]):
    def __init__(
        self,
        handle: Callable[[list[_Item]], Awaitable[None]],
        *,
        lanes: int = 1,
        hold: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`hold` is awaited before each batch is taken, while more items may join it."""
        self._handle, self._hold = handle, hold
        self._lanes = asyncio.Semaphore(lanes)
        self._waiting: dict[asyncio.Future[None], Sequence[_Item]] = {}
        self._arrived = asyncio.Event()
        self._last_arrival = 0.0

    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    async def lull(self, seconds: float, *, at_most: float) -> None:
        """Return once nothing has been submitted for so many seconds."""
        deadline = time.monotonic() + at_most
        while (rest := min(self._last_arrival + seconds, deadline) - time.monotonic()) > 0:
            await asyncio.sleep(rest)

    async def submit(self, items: Sequence[_Item]) -> None:
        """Return once a batch that began after this call has handled the items."""
        if not items:
            return
        handled = asyncio.get_running_loop().create_future()
        self._waiting[handled] = items
        self._last_arrival = time.monotonic()
        self._arrived.set()
        try:
            await handled
        finally:
            self._waiting.pop(handled, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._arrived.wait()
                await self._lanes.acquire()
                if self._hold:
                    await self._hold()
                self._arrived.clear()
                task = tasks.create_task(self._run_batch(self._waiting))
                self._waiting = {}
                await asyncio.wait([task], timeout=_OVERTAKE_AFTER)

    async def _run_batch(self, batch: dict[asyncio.Future[None], Sequence[_Item]]) -> None:
        if batch:
            await self._handle([item for items in batch.values() for item in items])
        self._lanes.release()
        for handled in batch:
            if not handled.cancelled():
                handled.set_result(None)
