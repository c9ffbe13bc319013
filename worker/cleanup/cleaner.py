"""Takes ended instances through the delay, the engine check, both stores and bounded retries."""

import asyncio
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence

from worker.cleanup.batcher import Batcher
from worker.cleanup.job import Job
from worker.cleanup.key_eraser import KeyEraser
from worker.cleanup.object_eraser import ObjectEraser
from worker.cleanup.pacer import Pacer
from worker.retry import backoff
from worker.rules.chunks import chunks
from worker.settings import Settings
from worker.stores.engine import Engine
from worker.telemetry.metrics import Metrics
from worker.timeouts import Timeouts

Settle = Callable[[list[Job]], Awaitable[None]]

_BACKLOG = 100
"""So many instances at once mean that more are on their way."""
_GAP_BETWEEN_FETCHES = 0.2


class Cleaner:
    def __init__(
        self,
        keys: KeyEraser,
        objects: ObjectEraser,
        engine: Engine | None,
        settings: Settings,
        metrics: Metrics,
        timeouts: Timeouts,
    ) -> None:
        self._timeouts = timeouts
        self._keys, self._engine, self._settings, self._metrics = (
            keys,
            engine,
            settings.cleanup,
            metrics,
        )
        metrics.delay.set(settings.cleanup.delay)
        self._pacer = Pacer(settings.redis.scan_cpu_share)
        self._checks: Batcher[Job] = Batcher(self._check_engine, hold=self._let_backlog_gather)
        self._indexed = Batcher(keys.erase_indexed)
        self._scans = Batcher(self._scan, hold=self._pacer.rest)
        self._objects = Batcher(objects.erase, lanes=3)

    async def run(self) -> None:
        """Must be running for `clean` to make progress."""
        async with asyncio.TaskGroup() as tasks:
            for batcher in (self._checks, self._indexed, self._scans, self._objects):
                tasks.create_task(batcher.run())

    def hurry(self) -> None:
        """Skip the rest between scans, so that waiting work can finish before it is handed over."""
        self._pacer.forgive()

    async def clean(self, jobs: Sequence[Job], settle: Settle) -> None:
        """Pass each job to `settle` once, as soon as it has its outcome."""
        now, by_wait = time.time(), defaultdict(list)
        for job in jobs:
            by_wait[max(0, math.ceil(job.end.at + self._settings.delay - now))].append(job)
        async with asyncio.TaskGroup() as tasks:
            for wait, due_together in by_wait.items():
                tasks.create_task(self._clean_after(wait, due_together, settle))

    async def _clean_after(self, wait: float, jobs: list[Job], settle: Settle) -> None:
        failures: Counter[Job] = Counter()
        for tries in itertools.count(1):
            await asyncio.sleep(wait)
            await self._try_once(jobs)
            failures.update(job for job in jobs if job.fault and not job.fault.passing)
            again = {job for job in jobs if job.fault and failures[job] < self._settings.attempts}
            await settle([job for job in jobs if job not in again])
            if not again:
                return
            self._metrics.retries.labels("instance").inc(len(again))
            jobs, wait = list(again), backoff(tries + 1, self._timeouts)

    async def _try_once(self, jobs: list[Job]) -> None:
        for job in jobs:
            job.fault = None
        await self._checks.submit(jobs)
        ended = [job for job in jobs if not job.running]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._objects.submit(ended))
            await self._indexed.submit(ended)
            self._pacer.earn(len(ended))
            await self._scans.submit(ended)

    async def _let_backlog_gather(self) -> None:
        # Each batch costs a scan of Redis and a walk of the bucket, so a backlog goes in few large ones.
        if self._checks.waiting() >= _BACKLOG:
            await self._checks.lull(_GAP_BETWEEN_FETCHES, at_most=2)

    async def _check_engine(self, jobs: list[Job]) -> None:
        if self._engine:
            for chunk in chunks(jobs, 10_000):
                running = await self._engine.running({job.end.id for job in chunk})
                for job in chunk:
                    job.running = job.end.id in running

    async def _scan(self, jobs: list[Job]) -> None:
        self._pacer.spend(await self._keys.erase_all(jobs))
