"""A dry run: the same path as far as the plan, which it shows in place of applying it."""

import asyncio
from collections.abc import Sequence

from worker.erasure import discover
from worker.erasure.batcher import Batcher
from worker.erasure.cleaner import Report, by_delay
from worker.erasure.pacer import Pacer
from worker.erasure.planner import Planner
from worker.erasure.stages import ends_among
from worker.rules.facts import Instance
from worker.rules.names import Kind
from worker.rules.receipts import Receipt, by_instance, obstacle, rehearsed_receipt
from worker.wiring import Clients


class Rehearsal:
    """Gives the receipts that a `Cleaner` would. It has no way to delete or to record."""

    def __init__(self, clients: Clients, planner: Planner) -> None:
        self._clients = clients
        self._planner = planner
        self._pacer = Pacer(lambda: clients.settings.redis.scan_cpu_share)
        self._batcher = Batcher(self._rehearse, before_batch=self._pacer.rest)

    async def run(self) -> None:
        await self._batcher.run()

    def hurry(self) -> None:
        self._pacer.skip_rest()

    async def clean(self, orders: Sequence[Instance], by: str, report: Report) -> None:
        async def rehearse_after(delay: float, due: list[Instance]) -> None:
            await asyncio.sleep(delay)
            self._pacer.earn(len(due))
            receipts = await self._batcher.submit(due)
            await report([receipts[id_] for id_ in dict.fromkeys(order.id for order in due)])

        async with asyncio.TaskGroup() as tasks:
            for delay, due_together in by_delay(orders, self._clients).items():
                tasks.create_task(rehearse_after(delay, due_together))

    async def _rehearse(self, orders: Sequence[Instance]) -> dict[str, Receipt]:
        ids = {order.id for order in orders}
        ends = ends_among(orders)
        facts = await self._planner.finder.gather(ids, ends, with_members=False)
        obstacles = {id_: decision for id_ in ids if (decision := obstacle(id_, facts))}
        findings = await discover.everything(self._clients, ids - obstacles.keys(), self._pacer)
        findings = [finding for finding in findings if finding.kind is not Kind.PERMANENT]
        plan = await self._planner.plan(findings, instances=ids, ends=ends)
        plan = await self._planner.with_mentions(plan)
        steps = by_instance(plan.steps)
        return {
            id_: rehearsed_receipt(id_, plan.facts, steps.get(id_, []), obstacles.get(id_))
            for id_ in ids
        }
