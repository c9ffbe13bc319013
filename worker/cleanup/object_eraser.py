"""Erases instances' objects, and lists again until nothing is left."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from worker.cleanup.job import Fault, Job
from worker.rules.names import Kind, Ownership
from worker.stores.objects import Deleter, deleting, is_passing
from worker.stores.s3.bucket import S3
from worker.stores.s3.listing import list_instances
from worker.stores.s3.pages import Entry
from worker.telemetry import Telemetry

PERMANENT = "objects under task/ mean a permanent bucket"
_ROUNDS = 4

_Jobs = Mapping[str, list[Job]]
"""By instance: a record can be delivered twice in one batch."""


class ObjectEraser:
    def __init__(self, s3: S3, ownership: Ownership, telemetry: Telemetry, batch_size: int) -> None:
        self._s3, self._ownership, self._telemetry, self._batch_size = (
            s3,
            ownership,
            telemetry,
            batch_size,
        )

    async def erase(self, jobs: Sequence[Job]) -> None:
        unconfirmed: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            unconfirmed[job.end.id].append(job)
        for _ in range(_ROUNDS):
            if not (unconfirmed := await self._round(unconfirmed)):
                return
        for twins in unconfirmed.values():
            _fail(
                twins, Fault("the store acknowledges deletes, but the objects stay", passing=True)
            )

    async def _round(self, jobs: _Jobs) -> dict[str, list[Job]]:
        """List and delete. Returns the instances that had objects, whose emptiness is still to be seen."""
        had_objects = {}

        def report(entry: Entry, refusal: str | None) -> None:
            owner = self._ownership.objects.claim(entry.key).owner
            had_objects[owner] = twins = jobs[owner]
            if refusal:
                _fail(
                    twins, Fault(f"an object could not be deleted: {refusal}", is_passing(refusal))
                )
            else:
                twins[0].objects += 1
                self._telemetry.metrics.objects_deleted.inc()

        instances = [twins[0].end.id for twins in jobs.values()]
        async with deleting(self._s3, self._batch_size, report) as deleter:
            for pattern in self._ownership.object_patterns:
                await list_instances(
                    self._s3, pattern, instances, partial(self._sort, jobs, deleter)
                )
        return {owner: twins for owner, twins in had_objects.items() if not twins[0].fault}

    async def _sort(self, jobs: _Jobs, deleter: Deleter, entries: list[Entry]) -> None:
        doomed = []
        for entry in entries:
            kind, owner = self._ownership.objects.claim(entry.key)
            if owner not in jobs:
                continue
            job = jobs[owner][0]
            if kind is Kind.PERMANENT:
                self._raise_alarm(jobs[owner])
            elif job.dry_run:
                job.objects += 1
                job.plan(entry.key)
            else:
                doomed.append(entry)
        await deleter.add(doomed)

    def _raise_alarm(self, twins: list[Job]) -> None:
        if PERMANENT not in twins[0].kept:
            self._telemetry.metrics.permanent_objects.inc()
            self._telemetry.log.error(
                "this looks like a permanent bucket: stop the worker and check ceph.bucket",
                process_instance_id=twins[0].end.id,
            )
        for job in twins:
            job.keep(PERMANENT)


def _fail(twins: list[Job], fault: Fault) -> None:
    for job in twins:
        job.fault = fault
