"""The one place where the parts are put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from worker.cleanup.cleaner import Cleaner
from worker.cleanup.key_eraser import KeyEraser
from worker.cleanup.object_eraser import ObjectEraser
from worker.kafka.clients import Clients
from worker.kafka.dead_letters import DeadLetters
from worker.retry import Retrier
from worker.rules.names import Ownership
from worker.settings import Settings
from worker.stores.engine import Engine
from worker.stores.redis.master import RedisMaster
from worker.stores.s3.bucket import S3
from worker.stores.s3.client import s3_client
from worker.sweep.sweeper import Sweeper
from worker.telemetry import Telemetry


class Parts:
    """Nothing connects until it is used."""

    def __init__(
        self, settings: Settings, telemetry: Telemetry, patience: float | None, s3: Any
    ) -> None:
        self.settings, self.telemetry, self._s3_client = settings, telemetry, s3
        self.ownership = Ownership(settings.cleanup.key_patterns, settings.cleanup.object_patterns)
        self.retrier = Retrier(telemetry, patience)
        self.kafka = Clients(settings.kafka)
        self.dead_letters = DeadLetters(self.kafka, self.retrier)
        self.redis = RedisMaster(settings.redis, self.retrier)
        self.s3 = self.bucket(settings.ceph.bucket)
        dsn = settings.engine.dsn
        self.engine = Engine(dsn.get_secret_value(), self.retrier) if dsn else None

    def bucket(self, name: str) -> S3:
        return S3(self._s3_client, name, self.retrier)

    def sweeper(self, engine: Engine) -> Sweeper:
        metrics = self.telemetry.metrics
        return Sweeper(
            self.settings,
            self.ownership,
            self.redis,
            self.s3,
            engine,
            self.kafka,
            self.retrier,
            metrics,
        )

    @asynccontextmanager
    async def cleaner(self, *, dry_run: bool) -> AsyncIterator[Cleaner]:
        metrics = self.telemetry.metrics
        keys = KeyEraser(self.redis, self.ownership, metrics, dry_run=dry_run)
        objects = ObjectEraser(
            self.s3, self.ownership, self.telemetry, self.settings.ceph.delete_batch_size
        )
        cleaner = Cleaner(keys, objects, self.engine, self.settings, metrics)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(cleaner.run())
            yield cleaner
            running.cancel()


@asynccontextmanager
async def assembled(
    settings: Settings, telemetry: Telemetry, patience: float | None
) -> AsyncIterator[Parts]:
    """`patience` is how many seconds an outage is waited out; None is for ever."""
    async with AsyncExitStack() as stack:
        ceph = settings.ceph
        # Without both keys, botocore would go looking for the node's own credentials.
        complete = ceph.http_endpoint and ceph.access_key and ceph.secret_key
        parts = Parts(
            settings,
            telemetry,
            patience,
            complete and await stack.enter_async_context(s3_client(ceph)),
        )
        stack.push_async_callback(parts.redis.close)
        if parts.engine:
            stack.callback(parts.engine.close)
        yield parts
