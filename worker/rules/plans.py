"""A plan: a page of names, each with its decision, and the facts that it rests on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from worker.rules.decide import NEEDS_MENTIONS, decide
from worker.rules.facts import Facts
from worker.rules.ids import time_of
from worker.rules.names import START_KINDS, Finding
from worker.rules.verdicts import Action, Decision, Wait


class Status(StrEnum):
    """The decisions, in the groups that summaries show."""

    RUNNING = "running"
    WAITING = "waiting"
    HELD = "held"
    DEAD = "dead"
    UNEXPLAINED = "unexplained"
    UNRECOGNISED = "unrecognised"


_STATUSES = {
    Wait.RUNNING: Status.RUNNING,
    Wait.TREE_RUNNING: Status.RUNNING,
    Wait.MENTION: Status.RUNNING,
    Wait.HOLD: Status.HELD,
    Wait.NO_EVIDENCE: Status.UNEXPLAINED,
}


class Step(NamedTuple):
    """A name and what is to happen to it."""

    finding: Finding
    decision: Decision

    @property
    def status(self) -> Status:
        if self.decision.wait:
            return _STATUSES.get(self.decision.wait, Status.WAITING)
        return Status.DEAD if self.decision.action is Action.DELETE else Status.UNRECOGNISED


@dataclass(frozen=True)
class Plan:
    """A dry run and `inspect` show it. Only `worker.erasure.apply` carries it out."""

    facts: Facts
    steps: Sequence[Step]

    @classmethod
    def of(cls, findings: Iterable[Finding], facts: Facts) -> Self:
        return cls(facts, [Step(finding, decide(finding, facts)) for finding in findings])

    @property
    def to_delete(self) -> list[Finding]:
        return [finding for finding, decision in self.steps if decision.action is Action.DELETE]

    @property
    def staying(self) -> list[Step]:
        return [step for step in self.steps if step.decision.action is not Action.DELETE]

    def definition_of(self, finding: Finding) -> str | None:
        if finding.kind in START_KINDS:
            return finding.definition
        return self.facts.instances[finding.instance].definition if finding.instance else None

    def age_of(self, finding: Finding) -> float | None:
        """Seconds since its instance ended or, failing that, since its UUID was made."""
        instance = self.facts.instances.get(finding.instance)
        if instance and instance.has_receipt and instance.ended_at:
            return self.facts.now - instance.ended_at
        made_at = time_of(finding.instance or finding.uuid)
        return self.facts.now - made_at if made_at and made_at < self.facts.now else None

    @property
    def needs_mentions(self) -> bool:
        return any(step.decision is NEEDS_MENTIONS for step in self.steps)


def instances_concerned(findings: Iterable[Finding]) -> set[str]:
    """The instances whose facts `decide` will ask for."""
    instances: set[str] = set()
    for finding in findings:
        instances.update(finding.concerns)
        for member in finding.members or ():
            instances.update(member.concerns)
    return instances


def assumed_stopped(findings: Iterable[Finding], facts: Facts) -> tuple[list[str], list[str]]:
    """The instances, and the trees, that were not running when these names were judged."""
    concerned = [facts.instances[instance] for instance in instances_concerned(findings)]
    roots = {instance.tree for instance in concerned}
    return (
        [instance.id for instance in concerned if not instance.running],
        [root for root in roots if not facts.trees[root].running],
    )
