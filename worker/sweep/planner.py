"""Sorts what was listed into what stays and what goes."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from worker.rules.chunks import chunks
from worker.rules.ids import is_uuid
from worker.rules.names import Kind, Ownership, in_keyspaces
from worker.stores.redis import keys
from worker.stores.redis.master import RedisMaster
from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry
from worker.sweep.inventory import Names, Progress, keys_still_stored, objects_still_stored
from worker.sweep.liveness import Liveness, Verdict
from worker.sweep.plan import Plan


async def protect_indexed(redis: RedisMaster, ownership: Ownership, liveness: Liveness) -> None:
    """Add the members of running instances' index sets to what is live."""
    instances = {instance for pair in liveness.snapshot.roots.items() for instance in pair}
    for chunk in chunks(instances):
        for members in await redis.call(
            "sweep_index", partial(keys.index_members, instances=chunk)
        ):
            liveness.indexed.update(
                key
                for key in members or ()
                if ownership.keys.claim(key).owner not in liveness.running
            )


@dataclass
class Planner:
    """Dead names are looked up once more: what events have cleaned since the listing is no leftover."""

    ownership: Ownership
    liveness: Liveness
    redis: RedisMaster
    s3: S3
    progress: Progress
    _plan: Plan = field(default_factory=Plan)
    _bucket_owners: set[str] = field(default_factory=set)

    async def plan(self, listed: Names) -> Plan:
        """Empties `listed`."""
        plan, dead = self._plan, self._plan.dead
        for objects in listed.objects.take_pages():
            files = await self._dead_objects(objects)
            dead.objects.add(found := await objects_still_stored(self.s3, list(files)))
            plan.ceph.dead.update(map(files.__getitem__, found))
        for uploads in listed.uploads.take_pages():
            dead.uploads.add(found := list(await self._dead_objects(uploads)))
            plan.ceph.dead.update(Kind.UNFINISHED_UPLOAD for _ in found)
        for page in listed.keys.take_pages():
            kinds = await self._dead_keys(page, count_the_rest=True)
            dead.keys.add(
                stored := await keys_still_stored(self.redis, list(kinds), as_entries=False)
            )
            plan.redis.dead.update(map(kinds.__getitem__, stored))
        for page in listed.entries.take_pages():
            kinds = await self._dead_keys(
                page, count_the_rest=False
            )  # their keys are counted already
            dead.entries.add(
                stored := await keys_still_stored(self.redis, list(kinds), as_entries=True)
            )
            plan.redis.dead.update(Kind.ID_SET_ENTRY for _ in stored)
        plan.bucket_holds_live_data = not self._bucket_owners.isdisjoint(self.liveness.running)
        return plan

    async def _dead_objects(self, page: list[Entry]) -> dict[Entry, Kind]:
        dead = {}
        for entry in page:
            claim = self.ownership.objects.claim(entry.key)
            if (verdict := self.liveness.judge(entry.key, claim)) is Verdict.DEAD:
                dead[entry] = claim.kind
            else:
                self._plan.ceph.keep(verdict)
            if is_uuid(claim.owner):  # small numbers would be shared by chance
                self._bucket_owners.add(claim.owner)
            self._plan.bucket_is_permanent |= self.ownership.marks_permanent_bucket(entry.key)
        await self._breathe(len(page))
        return dead

    async def _dead_keys(self, page: list[str], *, count_the_rest: bool) -> dict[str, Kind]:
        dead, claim_of, judge = {}, self.ownership.keys.claim, self.liveness.judge
        for key in page:
            claim = claim_of(key)
            if claim.kind is Kind.UNRECOGNISED and not in_keyspaces(key):
                continue  # another service's key, or an id set
            if (verdict := judge(key, claim)) is Verdict.DEAD:
                dead[key] = claim.kind
            elif count_the_rest:
                self._plan.redis.keep(verdict)
            if claim.owner in self._bucket_owners:
                self._plan.bucket_shares_ids = True
        await self._breathe(len(page))
        return dead

    async def _breathe(self, names: int) -> None:
        self.progress("Planning", names)
        await asyncio.sleep(0)  # events share this loop
