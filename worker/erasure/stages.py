"""The stages that a batch of ended instances goes through. Each discovers, plans and applies."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from worker.erasure import discover
from worker.erasure.apply import Eraser
from worker.erasure.gather import Ends, merged
from worker.erasure.pacer import Pacer
from worker.erasure.planner import Planner
from worker.rules.chunks import chunks
from worker.rules.facts import Facts, Instance
from worker.rules.lineage import combine
from worker.rules.names import FILES, Finding, Kind
from worker.rules.patterns import Pattern
from worker.rules.plans import Plan, Step
from worker.rules.receipts import by_instance
from worker.rules.verdicts import refused
from worker.stores.redis import keys
from worker.stores.redis.node import Node
from worker.wiring import Clients

_SETS_PER_STEP = 2000
_LISTINGS = 4
_MOST_OBJECTS_LISTED = 100_000
_NOT_DELETED = refused("the store acknowledges deletes, but the objects stay", transient=True)


class Group(NamedTuple):
    """Instances whose data can go, with the facts that show it."""

    ids: Collection[str]
    facts: Facts


class Progress(NamedTuple):
    """What stays after a stage, by instance, and the facts that it worked with."""

    staying: dict[str, list[Step]]
    facts: Facts


@dataclass(frozen=True)
class Stages:
    """`Cleaner` gives each method all that is waiting for it."""

    clients: Clients
    planner: Planner
    eraser: Eraser
    scan_pacer: Pacer

    async def admit(self, orders: Sequence[Instance]) -> Facts:
        """Gather the facts, and write the evidence into the journal."""
        ids = {order.id for order in orders}
        facts = await self.planner.finder.gather(ids, ends_among(orders), with_members=False)
        instances = (facts.instances[id_] for id_ in ids)
        await self.eraser.open_receipts([instance for instance in instances if instance.state])
        return facts

    async def erase_indexed(self, groups: Sequence[Group]) -> None:
        """Only a head start: `erase_keys` finds whatever this misses, or loses to a failover."""
        facts = merged(groups)

        async def erase(node: Node, ids: list[str]) -> None:
            findings = await discover.indexed_task_forms(node, ids)
            await self.eraser.apply_to_redis(node, Plan.of(findings, facts))

        for chunk in chunks(_ids(groups), _SETS_PER_STEP):
            await self.clients.redis.call("erase_indexed", partial(erase, ids=chunk))

    async def erase_keys(self, orders: Sequence[Instance]) -> Progress:
        """One whole pass over Redis, confirmed on its replicas."""
        ids = {order.id for order in orders}
        ends = ends_among(orders)

        async def one_pass(node: Node) -> Progress:
            findings = await discover.all_keys(node, self.clients, ids, self.scan_pacer)
            plan = await self.planner.plan(findings, instances=ids, ends=ends)
            staying = await self.eraser.apply_to_redis(node, plan)
            if plan.needs_mentions:  # apart, so that task forms do not wait for the snapshot
                plan = await self.planner.with_mentions(Plan(plan.facts, staying))
                staying = await self.eraser.apply_to_redis(node, await _still_stored(node, plan))
            return Progress(by_instance(staying), plan.facts)

        return await self.clients.redis.durably("scan_pass", one_pass)

    async def erase_files(self, groups: Sequence[Group]) -> Progress:
        facts = merged(groups)
        return Progress(by_instance(await self._erase_objects([FILES], _ids(groups), facts)), facts)

    async def erase_other_objects(self, groups: Sequence[Group]) -> Progress:
        """Unfinished uploads, and the objects of users' patterns."""
        ids = _ids(groups)
        facts = merged(groups)
        staying = await self._erase_objects(self.clients.ownership.object_patterns[1:], ids, facts)
        if self.clients.engine:
            staying += await self._erase(
                await discover.unfinished_uploads(self.clients, ids), facts
            )
        return Progress(by_instance(staying), facts)

    async def _erase_objects(
        self, patterns: Sequence[Pattern], ids: set[str], facts: Facts
    ) -> list[Step]:
        """List and delete, until a listing shows that nothing is left."""
        staying: list[Step] = []
        for _ in range(_LISTINGS):
            examples, more = await self._list_and_erase(patterns, ids, facts)
            staying += more
            ids = examples.keys() - {step.finding.owner for step in more}
            if not ids:
                return staying
        return staying + [Step(examples[id_], _NOT_DELETED) for id_ in ids]

    async def _list_and_erase(
        self, patterns: Sequence[Pattern], ids: set[str], facts: Facts
    ) -> tuple[dict[str, Finding], list[Step]]:
        """One object of each instance that had any, and the steps of those that stay."""
        listed: list[Finding] = []
        examples: dict[str, Finding] = {}
        staying: list[Step] = []

        async def erase_listed() -> None:
            findings = list(dict.fromkeys(listed))  # users' patterns may overlap
            listed.clear()
            examples.update({one.owner: one for one in findings if one.kind is not Kind.PERMANENT})
            staying.extend(await self._erase(findings, facts))

        async def collect(findings: list[Finding]) -> None:
            listed.extend(findings)
            # Deletes wait for the end of the listing, where legal evidence may yet show.
            if len(listed) >= _MOST_OBJECTS_LISTED:
                await erase_listed()

        await discover.objects(self.clients, patterns, ids, collect)
        await erase_listed()
        return examples, staying

    async def _erase(self, findings: list[Finding], facts: Facts) -> list[Step]:
        await self.eraser.permits.check_listing(findings)
        findings = [finding for finding in findings if finding.kind is not Kind.PERMANENT]
        plan = await self.planner.with_mentions(Plan.of(findings, facts))
        return await self.eraser.apply_to_bucket(self.clients.s3, plan)


def ends_among(orders: Sequence[Instance]) -> Ends:
    ends: dict[str, Instance] = {}
    for order in orders:
        if order.state:
            ends[order.id] = combine(ends[order.id], order) if order.id in ends else order
    return ends


async def _still_stored(node: Node, plan: Plan) -> Plan:
    """A snapshot can take long. What another cleanup has deleted meanwhile must not count again."""
    stored = await keys.existing(node, (finding.name for finding in plan.to_delete))
    going = [step for step in plan.steps if step.finding.name in stored]
    return Plan(plan.facts, going + plan.staying)


def _ids(groups: Sequence[Group]) -> set[str]:
    return {id_ for group in groups for id_ in group.ids}
