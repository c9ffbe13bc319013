"""Turns names into a plan: gathers the facts that they need, and has the rules decide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from worker.erasure.gather import Ends, FactFinder
from worker.erasure.mentions import Mentions
from worker.erasure.pacer import Pacer
from worker.rules.facts import Facts, UntracedFacts, Warrant
from worker.rules.names import Finding
from worker.rules.plans import Plan, instances_concerned
from worker.wiring import Clients


@dataclass(frozen=True)
class Planner:
    """Plans under one warrant. It changes nothing."""

    finder: FactFinder
    mentions: Mentions | None

    @classmethod
    def under(cls, warrant: Warrant, clients: Clients, pacer: Pacer | None = None) -> Self:
        """`pacer` spaces the snapshots of mentions out."""
        lifetime = clients.timeouts.mentions_lifetime
        mentions = Mentions(clients.engine, lifetime, pacer) if clients.engine else None
        return cls(FactFinder(clients, warrant), mentions)

    async def plan(
        self, findings: Sequence[Finding], instances: Iterable[str] = (), ends: Ends | None = None
    ) -> Plan:
        """What needs mentions waits for `with_mentions`. The facts cover `instances` too."""
        facts = await self.finder.gather(instances_concerned(findings).union(instances), ends)
        return Plan.of(findings, facts)

    async def with_mentions(self, plan: Plan) -> Plan:
        if not plan.needs_mentions:
            return plan
        facts = await self.facts_with_mentions(plan.facts, plan.facts.gathered_at)
        return Plan.of([step.finding for step in plan.steps], facts)

    async def facts_with_mentions(self, facts: Facts, ends_known_at: float) -> Facts:
        if not self.mentions:
            return facts
        snapshot = await self.mentions.after(ends_known_at)
        return replace(
            facts,
            mentions=snapshot.uuids,
            gathered_at=ends_known_at,
            expires_at=min(facts.expires_at, snapshot.expires_at),
        )

    async def plan_known_ends(
        self, findings: Sequence[Finding], known_at: float, untraced: UntracedFacts | None
    ) -> Plan:
        """For names that an earlier plan let go. Any snapshot since that plan will do."""
        if self.mentions:
            await self.mentions.after(known_at)  # first, so that the facts do not age meanwhile
        facts = await self.finder.gather(instances_concerned(findings))
        facts = await self.facts_with_mentions(replace(facts, untraced=untraced), known_at)
        return Plan.of(findings, facts)

    async def plan_again(self, findings: Sequence[Finding], old: Facts) -> Plan:
        """When the facts that let these names go no longer hold."""
        if old.mentions is None:
            return await self.plan(findings)
        return await self.plan_known_ends(findings, old.gathered_at, old.untraced)
