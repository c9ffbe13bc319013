"""Takes instances through the stages, with bounded retries, and settles their receipts."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, Protocol

from worker.erasure.apply import Eraser
from worker.erasure.batcher import Batcher
from worker.erasure.pacer import Pacer
from worker.erasure.planner import Planner
from worker.erasure.stages import Group, Stages
from worker.retry import backoff
from worker.rules.chunks import chunks
from worker.rules.facts import Facts, Instance
from worker.rules.names import Finding
from worker.rules.plans import Step
from worker.rules.receipts import Receipt, obstacle, receipt_for
from worker.wiring import Clients

Report = Callable[[list[Receipt]], Awaitable[None]]

_BACKLOG = 100
"""So many instances at once mean that more are on their way."""
_GAP_BETWEEN_FETCHES = 0.2
_LONGEST_GATHERING = 2


class Cleans(Protocol):
    """A `Cleaner`, or the `Rehearsal` that stands in for it in a dry run."""

    async def run(self) -> None:
        """Must be running for `clean` to make progress."""

    def hurry(self) -> None:
        """Skip the rest between passes, so that work can finish before it is handed over."""

    async def clean(self, orders: Sequence[Instance], by: str, report: Report) -> None:
        """Pass one receipt for each instance to `report`, as soon as it is settled.

        An order is what an end record says, or just an id. `by` goes on the receipt.
        """


class _Draft(NamedTuple):
    receipt: Receipt
    staying: list[Finding] | None
    """None if the stores were not looked at."""
    by: str


class Cleaner:
    """Each stage takes whatever is waiting for it, so concurrent callers share the work."""

    def __init__(self, clients: Clients, planner: Planner, *pacers: Pacer) -> None:
        """`pacers` are others than that of the scans, which a backlog should speed up too."""
        scan_pacer = Pacer(lambda: clients.settings.redis.scan_cpu_share)
        self.eraser = Eraser(clients, planner)
        self._clients = clients
        self._pacers = (scan_pacer, *pacers)
        stages = Stages(clients, planner, self.eraser, scan_pacer)
        self._admissions = Batcher(stages.admit, before_batch=self._let_backlog_gather)
        self._indexed = Batcher(stages.erase_indexed)
        self._files = Batcher(stages.erase_files, lanes=3)
        self._scans = Batcher(stages.erase_keys, lanes=3, before_batch=scan_pacer.rest)
        self._other_objects = Batcher(stages.erase_other_objects, lanes=3)
        self._settlements = Batcher(self._settle)

    async def run(self) -> None:
        batchers: list[Batcher[Any, Any]] = [self._admissions, self._indexed, self._files]
        batchers += [self._scans, self._other_objects, self._settlements]
        async with asyncio.TaskGroup() as tasks:
            for batcher in batchers:
                tasks.create_task(batcher.run())

    def hurry(self) -> None:
        for pacer in self._pacers:
            pacer.skip_rest()

    async def clean(self, orders: Sequence[Instance], by: str, report: Report) -> None:
        async with asyncio.TaskGroup() as tasks:
            for delay, due_together in by_delay(orders, self._clients).items():
                tasks.create_task(self._clean_after(delay, due_together, by, report))

    async def _clean_after(
        self, delay: float, orders: list[Instance], by: str, report: Report
    ) -> None:
        await asyncio.sleep(delay)
        failures: Counter[str] = Counter()
        orders = await self._attempt(orders, by, report, failures)
        if not orders:
            return
        with self._clients.telemetry.health.waiting_for("Ceph to stop refusing deletes"):
            tries = 1
            while orders:
                self._clients.telemetry.metrics.retries.labels("instance").inc(len(orders))
                tries += 1
                await asyncio.sleep(backoff(tries, self._clients.timeouts))
                orders = await self._attempt(orders, by, report, failures)

    async def _attempt(
        self, orders: list[Instance], by: str, report: Report, failures: Counter[str]
    ) -> list[Instance]:
        """Settle all that can be, and return the orders to try again."""
        drafts = await self._erase(orders, by)
        again = set()
        for id_, draft in drafts.items():
            if refusal := draft.receipt.refusal:
                # A record holds its offset through a store's trouble. Anything else can give up.
                is_free = refusal.transient and by in ("event", "request")
                failures[id_] += not is_free
                if failures[id_] < self._clients.settings.cleanup.attempts:
                    again.add(id_)
        if final := [draft for id_, draft in drafts.items() if id_ not in again]:
            settled = await self._settlements.submit(final)
            await report([settled[draft.receipt.instance.id] for draft in final])
        return [order for order in orders if order.id in again]

    async def _erase(self, orders: list[Instance], by: str) -> dict[str, _Draft]:
        facts = await self._admissions.submit(orders)
        drafts = {}
        for order in orders:
            if decision := obstacle(order.id, facts):
                drafts[order.id] = _Draft(receipt_for(order.id, facts, [decision]), None, by)
        if free := [order for order in orders if order.id not in drafts]:
            facts, staying = await self._run_stages(free, facts)
            for id_, steps in staying.items():
                receipt = receipt_for(id_, facts, [step.decision for step in steps])
                drafts[id_] = _Draft(receipt, [step.finding for step in steps], by)
        return drafts

    async def _run_stages(
        self, orders: list[Instance], facts: Facts
    ) -> tuple[Facts, dict[str, list[Step]]]:
        """The newest facts, and what stays of each instance."""
        ids = {order.id for order in orders}
        async with asyncio.TaskGroup() as tasks:
            files = tasks.create_task(self._files.submit([Group(ids, facts)]))
            await self._indexed.submit([Group(ids, facts)])
            for pacer in self._pacers:
                pacer.earn(len(ids))
            scan = await self._scans.submit(orders)
            others = await self._other_objects.submit([Group(ids, scan.facts)])
        stages = (files.result(), scan, others)
        return scan.facts, {
            id_: [step for stage in stages for step in stage.staying.get(id_, ())] for id_ in ids
        }

    async def _settle(self, drafts: list[_Draft]) -> dict[str, Receipt]:
        latest = {draft.receipt.instance.id: draft for draft in drafts}
        staying = {id_: one.staying for id_, one in latest.items() if one.staying is not None}
        settled = []
        for by in {draft.by for draft in latest.values()}:
            receipts = [draft.receipt for draft in latest.values() if draft.by == by]
            settled += await self.eraser.recorder.settle(receipts, staying, by)
        return {receipt.instance.id: receipt for receipt in settled}

    async def _let_backlog_gather(self) -> None:
        # Each batch costs a scan of Redis and a walk of the bucket, so a backlog goes in few.
        if self._admissions.waiting() >= _BACKLOG:
            await self._admissions.wait_until_quiet(
                _GAP_BETWEEN_FETCHES, at_most=_LONGEST_GATHERING
            )


def by_delay(orders: Sequence[Instance], clients: Clients) -> dict[int, list[Instance]]:
    """Without a journal to wait in, an end waits out `cleanup.delay` in memory."""
    delay = 0 if clients.journal else clients.live.current.cleanup.delay
    if not delay:
        return {0: list(orders)}
    now = time.time()
    # By instance, so that an end that was sent twice still gets one receipt.
    ends = {order.id: order.ended_at or 0 for order in orders}
    groups = defaultdict(list)
    for order in orders:
        groups[max(0, math.ceil(ends[order.id] + delay - now))].append(order)
    return groups


@asynccontextmanager
async def running(cleaner: Cleans) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(cleaner.run())
        yield
        task.cancel()


async def clean_ids(
    cleaner: Cleans, clients: Clients, ids: Iterable[str], by: str, report: Report
) -> None:
    """For a command or a sweep: any number of instances, in bounded memory."""
    async with running(cleaner):
        for chunk in chunks(ids, clients.settings.cleanup.max_in_flight):
            await cleaner.clean([Instance(id_) for id_ in chunk], by, report)
