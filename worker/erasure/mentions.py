"""Snapshots of the UUIDs that running instances hold, shared by all who wait for one."""

import asyncio
import math
import time
from collections.abc import Container
from typing import NamedTuple

from worker.erasure.pacer import Pacer
from worker.stores.engine import Engine


class Snapshot(NamedTuple):
    """Its times are on the monotonic clock."""

    uuids: Container[str]
    began_at: float
    expires_at: float


class Mentions:
    """Takes a new snapshot only when the last one will not do."""

    def __init__(self, engine: Engine, lifetime: float, pacer: Pacer | None) -> None:
        self._engine = engine
        self._lifetime = lifetime
        self._pacer = pacer
        self._one_at_a_time = asyncio.Lock()
        self._last = Snapshot((), -math.inf, -math.inf)

    async def after(self, moment: float) -> Snapshot:
        """One that began after `moment`. An earlier one could miss who took over at an end."""
        if not self._will_do(moment):
            async with self._one_at_a_time:
                if not self._will_do(moment):
                    await self._take()
        return self._last

    def _will_do(self, moment: float) -> bool:
        return self._last.began_at >= moment and time.monotonic() < self._last.expires_at

    async def _take(self) -> None:
        if self._pacer:
            await self._pacer.rest()
        self._last = Snapshot((), -math.inf, -math.inf)  # frees the old one's memory first
        began_at = time.monotonic()
        uuids, seconds = await self._engine.mentions()
        if self._pacer:
            self._pacer.spend(seconds)
        self._last = Snapshot(uuids, began_at, time.monotonic() + self._lifetime)
