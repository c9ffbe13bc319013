"""The sweep: list, wait, ask the engine, check the proof, delete."""

import asyncio
from dataclasses import dataclass
from functools import partial

from worker.kafka.clients import KafkaClients
from worker.retry import Retrier
from worker.rules.names import Ownership
from worker.settings import Settings
from worker.stores.engine import Engine
from worker.stores.objects import deleting
from worker.stores.redis import keys
from worker.stores.redis.master import RedisMaster
from worker.stores.redis.node import Node
from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry
from worker.sweep.inventory import Names, Progress, list_bucket, list_redis
from worker.sweep.plan import Plan
from worker.sweep.planner import Planner, protect_indexed
from worker.sweep.proof import ask_engine, doubt_about_redis
from worker.telemetry.metrics import Metrics


def no_progress(step: str, names: int) -> None:
    """For a sweep that nobody watches."""


@dataclass(frozen=True)
class Sweeper:
    settings: Settings
    ownership: Ownership
    redis: RedisMaster
    s3: S3
    engine: Engine
    kafka: KafkaClients
    retrier: Retrier
    metrics: Metrics

    async def plan(
        self, grace: float, *, force: bool = False, progress: Progress = no_progress
    ) -> Plan:
        await self.engine.running([])  # fail now, not after the wait
        listed = Names()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(list_redis(self.redis, self.ownership, listed, progress))
            tasks.create_task(list_bucket(self.s3, listed, progress))
        # Data is written before its instance commits. After the wait, that instance is in the snapshot.
        progress(f"Waiting {grace:g} s for instances that are starting", 0)
        await asyncio.sleep(grace)
        progress("Asking the engine", 0)
        liveness, stale = await ask_engine(
            self.engine, self.ownership, None if force else self.kafka, self.retrier
        )
        foreign = None if force else await doubt_about_redis(self.redis, liveness)
        await protect_indexed(self.redis, self.ownership, liveness)
        plan = await Planner(self.ownership, liveness, self.redis, self.s3, progress).plan(listed)

        plan.redis.refusal, plan.ceph.refusal = stale or foreign, stale
        if plan.bucket_is_permanent:
            plan.ceph.refusal = (
                "the bucket holds names of legal evidence, so it looks like a permanent one"
            )
        elif not (
            force
            or stale
            or plan.bucket_holds_live_data
            or (plan.bucket_shares_ids and not foreign)
        ):
            plan.ceph.refusal = (
                "the bucket has no file of a running instance, and no id of a proven Redis"
            )
        for store in plan.stores.values():
            store.refusal = store.refusal if store.dead else None
        return plan

    async def carry_out(self, plan: Plan, progress: Progress = no_progress) -> None:
        if (delay := self.settings.cleanup.delay) and (
            plan.redis.may_delete or plan.ceph.may_delete
        ):
            # An instance may have ended a moment before the snapshot.
            progress(f"Waiting {delay:g} s, for cleanup.delay", 0)
            await asyncio.sleep(delay)
        async with asyncio.TaskGroup() as tasks:
            if plan.redis.may_delete:
                tasks.create_task(
                    self.redis.durably("sweep_delete", partial(self._delete_keys, plan, progress))
                )
            if plan.ceph.may_delete:
                tasks.create_task(self._delete_objects(plan, progress))

    async def _delete_keys(self, plan: Plan, progress: Progress, node: Node) -> None:
        for page in plan.dead.keys.pages():
            (deleted,) = await keys.delete_keys(node, [page])
            plan.redis.deleted += deleted
            self.metrics.keys_deleted.inc(deleted)
            progress("Deleting from Redis", len(page))
        for page in plan.dead.entries.pages():
            await keys.remove_id_set_entries(node, page)
            progress("Deleting from Redis", len(page))

    async def _delete_objects(self, plan: Plan, progress: Progress) -> None:
        def report(_: Entry, refusal: str | None) -> None:
            progress("Deleting from the bucket", 1)
            if refusal:
                plan.ceph.failed += 1
            else:
                plan.ceph.deleted += 1
                self.metrics.objects_deleted.inc()

        async with deleting(self.s3, self.settings.ceph.delete_batch_size, report) as deleter:
            for page in plan.dead.objects.pages():
                await deleter.add(page)
        for page in plan.dead.uploads.pages():
            for upload in page:
                abort = partial(self.s3.abort_upload, upload)
                await self.retrier.call("ceph", "abort_multipart_upload", abort)
                report(upload, None)
