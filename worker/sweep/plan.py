"""What a sweep would delete and keep, and how that went."""

from collections import Counter
from dataclasses import dataclass, field

from worker.rules.names import Kind
from worker.sweep.inventory import Names
from worker.sweep.liveness import Verdict


@dataclass
class StorePlan:
    dead: Counter[Kind] = field(default_factory=Counter)
    live: int = 0
    unrecognised: int = 0
    refusal: str | None = None
    deleted: int = 0
    failed: int = 0

    def keep(self, verdict: Verdict) -> None:
        if verdict is Verdict.LIVE:
            self.live += 1
        else:
            self.unrecognised += 1

    @property
    def may_delete(self) -> bool:
        return bool(self.dead) and not self.refusal


@dataclass
class Plan:
    dead: Names = field(default_factory=Names)
    redis: StorePlan = field(default_factory=StorePlan)
    ceph: StorePlan = field(default_factory=StorePlan)
    bucket_holds_live_data: bool = False
    bucket_shares_ids: bool = False
    bucket_is_permanent: bool = False

    @property
    def stores(self) -> dict[str, StorePlan]:
        return {"redis": self.redis, "ceph": self.ceph}

    @property
    def outcome(self) -> str:
        if self.redis.refusal or self.ceph.refusal:
            return "refused"
        return "failed" if self.ceph.failed else "ok"

    def summary(self) -> dict[str, object]:
        return {
            "outcome": self.outcome,
            **{name: vars(store) for name, store in self.stores.items()},
        }
