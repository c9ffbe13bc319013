"""What became of one instance's data."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from worker.rules.decide import category_of, decide_instance
from worker.rules.facts import Facts, Instance
from worker.rules.names import OBJECT_KINDS, START_KINDS, Kind
from worker.rules.plans import Step
from worker.rules.rejections import CleanupFailed, Rejection, RequestRefused
from worker.rules.verdicts import Action, Decision, Wait, waits

Outcome = Literal["cleaned", "still_running", "waiting", "unknown", "dead_lettered", "dry_run"]
UNTRACED = "start data could not be traced"
UNKNOWN = "nothing shows that this instance has ended, or has ever run"

_ON_PURPOSE = (Wait.HOLD, Wait.PAUSED, Wait.PERIOD)
_NAMES_IN_A_RECEIPT = 100


class Receipt(msgspec.Struct, frozen=True, gc=False):
    """The result of one cleanup of one instance. The journal adds it to the earlier ones."""

    instance: Instance
    counts: Mapping[Kind, int]
    left: tuple[Decision, ...]
    """Why some of its data stays."""
    due_at: float | None = None
    """Its end plus its period."""
    would_delete: tuple[str, ...] | None = None
    """In a dry run, the first names. `counts` then has all that would go."""

    @property
    def refusal(self) -> Decision | None:
        if not self.left:
            return None
        refusals = [decision for decision in self.left if decision.wait is Wait.REFUSED]
        return min(refusals, key=lambda decision: decision.transient, default=None)

    @property
    def rejection(self) -> Rejection | None:
        """Why the record that asked for this cleanup becomes a dead letter, if it does."""
        if not self.left:
            return None
        if refusal := self.refusal:
            return CleanupFailed(refusal.why)
        return RequestRefused(UNKNOWN) if self.outcome == "unknown" else None

    @property
    def is_complete(self) -> bool:
        return all(decision.wait is None for decision in self.left)

    @property
    def outcome(self) -> Outcome:
        instance = self.instance
        if instance.state and not (self.left or instance.running) and self.would_delete is None:
            return "cleaned"  # nearly all are, and a backlog has many
        reasons = {(decision.wait, decision.blocker) for decision in self.left}
        if instance.running or (Wait.TREE_RUNNING, instance.id) in reasons:
            return "still_running"
        if any(wait in _ON_PURPOSE for wait, _ in reasons):
            return "waiting"
        has_data = self.counts or any(wait is not Wait.NO_EVIDENCE for wait, _ in reasons)
        is_erased = instance.erased_at and not self.left
        if not (instance.state or is_erased or has_data):
            return "unknown"
        if self.would_delete is not None:
            return "dry_run"
        return "dead_lettered" if self.refusal else "cleaned"

    @property
    def objects(self) -> int:
        return sum([count for kind, count in self.counts.items() if kind in OBJECT_KINDS])

    @property
    def keys(self) -> int:
        return sum(self.counts.values()) - self.objects

    def reasons_left(self) -> list[str]:
        outcome = self.outcome
        if outcome == "unknown":
            return [UNKNOWN]
        reasons = list(dict.fromkeys([decision.why for decision in self.left]))
        is_traced = self.instance.start_traced or not START_KINDS.isdisjoint(self.counts)
        # A child is started by its parent, and has no start data of its own.
        if not (is_traced or self.instance.is_child or outcome in ("still_running", "waiting")):
            reasons.append(UNTRACED)
        return reasons

    def as_json(self, now: float) -> dict[str, Any]:
        ended_at = self.instance.ended_at
        document: dict[str, Any] = {
            "process_instance_id": self.instance.id,
            "state": self.instance.state,
            "outcome": self.outcome,
            "redis_keys": self.keys,
            "ceph_objects": self.objects,
            "left": self.reasons_left(),
            "seconds_since_end": round(now - ended_at, 3) if ended_at else 0,
        }
        if refusal := self.refusal:
            document["error"] = refusal.why
        if self.would_delete is not None:
            document["would_delete"] = self.would_delete
        return document


def obstacle(instance_id: str, facts: Facts) -> Decision | None:
    """Why there is no use in looking for an instance's names now, if there is none."""
    decision = decide_instance(instance_id, facts)
    if decision.action is Action.DELETE:
        return None
    instance = facts.instances[instance_id]
    if instance.running:
        return decision
    # For one that is erased already, only names that came back would show that anything waits.
    if instance.erased_at:
        return None
    # Without evidence it has no receipt to wait in, whatever hold or pause there is.
    return decision if facts.has_ended(instance) else waits(Wait.NO_EVIDENCE, instance_id)


def receipt_for(instance_id: str, facts: Facts, left: list[Decision]) -> Receipt:
    """A receipt without counts, which the recorder adds."""
    instance = facts.instances[instance_id]
    if not left and not instance.is_child and facts.trees[instance_id].running:
        # What still runs under a deleted root goes on writing under the root's id.
        left = [waits(Wait.TREE_RUNNING, instance_id)]
    due_at = instance.ended_at
    if due_at and facts.periods:
        due_at += facts.periods.seconds(category_of(instance, facts))
    return Receipt(instance, {}, tuple(dict.fromkeys(left)), due_at)


def rehearsed_receipt(
    instance_id: str, facts: Facts, steps: Sequence[Step], obstacle: Decision | None
) -> Receipt:
    """The receipt that these steps would lead to."""
    going = [finding for finding, decision in steps if decision.action is Action.DELETE]
    left = [decision for _, decision in steps if decision.action is not Action.DELETE]
    return msgspec.structs.replace(
        receipt_for(instance_id, facts, [obstacle] if obstacle else left),
        counts=Counter(finding.kind for finding in going),
        would_delete=tuple(finding.name for finding in going[:_NAMES_IN_A_RECEIPT]),
    )


def by_instance(steps: Iterable[Step]) -> dict[str, list[Step]]:
    grouped: dict[str, list[Step]] = {}
    for step in steps:
        grouped.setdefault(step.finding.instance, []).append(step)
    return grouped
