"""The cleanup of one instance, and the receipt that it ends with."""

import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from worker.rules.events import End, Lineage, Record

Outcome = Literal["cleaned", "still_running", "dead_lettered", "dry_run"]
_NAMES_IN_A_RECEIPT = 100


class Fault(NamedTuple):
    cause: str
    passing: bool = False
    """A passing fault is the store's, and uses up no attempt."""


@dataclass(slots=True, eq=False)
class Job:
    end: End
    record: Record | None = None
    keys: int = 0
    objects: int = 0
    running: bool = False
    start_data_traced: bool = False
    kept: tuple[str, ...] = ()
    """Why some of its data stays."""
    fault: Fault | None = None
    dry_run: bool = False
    would_delete: tuple[str, ...] = ()

    def plan(self, name: str) -> None:
        if len(self.would_delete) < _NAMES_IN_A_RECEIPT:
            self.would_delete += (name,)

    def keep(self, reason: str) -> None:
        if reason not in self.kept:
            self.kept += (reason,)

    @property
    def outcome(self) -> Outcome:
        if self.running:
            return "still_running"
        if self.dry_run:
            return "dry_run"
        return "dead_lettered" if self.fault else "cleaned"

    def left(self) -> tuple[str, ...]:
        if self.running:
            return ("the engine still runs it, or a child of it",)
        # A child is started by its parent, and has no start data of its own.
        if not self.start_data_traced and self.end.lineage is not Lineage.CHILD:
            return (*self.kept, "start data could not be traced")
        return self.kept

    def receipt(self) -> dict[str, Any]:
        receipt = {
            "process_instance_id": self.end.id,
            "state": self.end.state,
            "outcome": self.outcome,
            "redis_keys": self.keys,
            "ceph_objects": self.objects,
            "left": self.left(),
            "seconds_since_end": round(time.time() - self.end.at, 3),
        }
        if self.record:
            receipt.update(
                topic=self.record.topic, partition=self.record.partition, offset=self.record.offset
            )
        if self.fault:
            receipt["error"] = self.fault.cause
        if self.dry_run:
            receipt["would_delete"] = self.would_delete
        return receipt
