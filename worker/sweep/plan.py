"""Sorts what was listed into what stays and what goes."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from worker.ids import is_uuid
from worker.ownership import Kind, Ownership, in_keyspaces
from worker.stores import keys
from worker.stores.redis_master import RedisMaster
from worker.stores.redis_node import chunks
from worker.stores.s3_xml import Entry
from worker.sweep.inventory import Names, Progress
from worker.sweep.liveness import Liveness, Verdict
from worker.sweep.spool import Spool


@dataclass
class StorePlan:
    dead: Counter[Kind] = field(default_factory=Counter)
    live: int = 0
    unrecognised: int = 0
    refusal: str | None = None
    deleted: int = 0
    failed: int = 0

    def count(self, kind: Kind, verdict: Verdict) -> bool:
        if verdict is Verdict.DEAD:
            self.dead[kind] += 1
        elif verdict is Verdict.LIVE:
            self.live += 1
        else:
            self.unrecognised += 1
        return verdict is Verdict.DEAD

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
        return {"outcome": self.outcome, **{name: vars(store) for name, store in self.stores.items()}}


async def protect_indexed(redis: RedisMaster, ownership: Ownership, liveness: Liveness) -> None:
    """Add the members of running instances' index sets to what is live."""
    instances = {instance for pair in liveness.snapshot.roots.items() for instance in pair}
    for chunk in chunks(instances):
        for members in await redis.call("sweep_index", partial(keys.index_members, instances=chunk)):
            liveness.indexed.update(
                key for key in members or () if ownership.keys.claim(key).owner not in liveness.running
            )


class Planner:
    def __init__(self, ownership: Ownership, liveness: Liveness, progress: Progress) -> None:
        self._ownership, self._liveness, self._progress = ownership, liveness, progress
        self._plan = Plan()
        self._bucket_owners: set[str] = set()

    async def plan(self, listed: Names) -> Plan:
        """Empties `listed`."""
        dead = self._plan.dead
        await self._sort_objects(listed.objects, dead.objects, None)
        await self._sort_objects(listed.uploads, dead.uploads, Kind.UNFINISHED_UPLOAD)
        await self._sort_keys(listed.keys, dead.keys, None)
        await self._sort_keys(listed.entries, dead.entries, Kind.ID_SET_ENTRY)
        return self._plan

    async def _sort_objects(self, listed: Spool[Entry], dead: Spool[Entry], counted_as: Kind | None) -> None:
        plan, liveness = self._plan, self._liveness
        for page in listed.take_pages():
            doomed = []
            for entry in page:
                claim = self._ownership.objects.claim(entry.key)
                if plan.ceph.count(counted_as or claim.kind, liveness.judge(entry.key, claim)):
                    doomed.append(entry)
                if is_uuid(claim.owner):  # small numbers would be shared by chance
                    self._bucket_owners.add(claim.owner)
                plan.bucket_is_permanent |= self._ownership.marks_permanent_bucket(entry.key)
            dead.add(doomed)
            await self._breathe(page)
        plan.bucket_holds_live_data = not self._bucket_owners.isdisjoint(liveness.running)

    async def _sort_keys(self, listed: Spool[str], dead: Spool[str], counted_as: Kind | None) -> None:
        plan, claim_of, judge = self._plan, self._ownership.keys.claim, self._liveness.judge
        for page in listed.take_pages():
            doomed = []
            for key in page:
                claim = claim_of(key)
                if claim.kind is Kind.UNRECOGNISED and not in_keyspaces(key):
                    continue  # another service's key, or an id set
                verdict = judge(key, claim)
                if counted_as and verdict is not Verdict.DEAD:
                    continue  # the entry of a key that is counted already
                if plan.redis.count(counted_as or claim.kind, verdict):
                    doomed.append(key)
                if claim.owner in self._bucket_owners:
                    plan.bucket_shares_ids = True
            dead.add(doomed)
            await self._breathe(page)

    async def _breathe(self, page: list[str] | list[Entry]) -> None:
        self._progress("Planning", len(page))
        await asyncio.sleep(0)  # events share this loop
