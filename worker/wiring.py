"""The one place where the parts are put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from worker.cleanup.cleaner import Cleaner
from worker.cleanup.key_eraser import KeyEraser
from worker.cleanup.object_eraser import ObjectEraser
from worker.kafka.clients import KafkaClients
from worker.kafka.dead_letters import DeadLetters
from worker.retry import Retrier
from worker.rules.names import Ownership
from worker.settings import LiveSettings
from worker.stores.engine import Engine
from worker.stores.redis.master import RedisMaster
from worker.stores.s3.bucket import S3
from worker.stores.s3.client import s3_client
from worker.sweep.sweeper import Sweeper
from worker.telemetry import Telemetry
from worker.timeouts import Timeouts


class Clients:
    """The clients of every server. Nothing connects until it is used."""

    def __init__(
        self,
        live: LiveSettings,
        telemetry: Telemetry,
        timeouts: Timeouts,
        retry_timeout: float | None,
        s3: Any,
    ) -> None:
        settings = live.current
        self.live = live
        """Follows edits while the worker runs. `settings` stays as it was at the start."""
        self.settings = settings
        self.telemetry = telemetry
        self.timeouts = timeouts
        self._s3_client = s3
        self.ownership = Ownership(settings.cleanup.key_patterns, settings.cleanup.object_patterns)
        self.retrier = Retrier(telemetry, timeouts, retry_timeout)
        self.kafka = KafkaClients(lambda: live.current.kafka, timeouts)
        self.dead_letters = DeadLetters(self.kafka, self.retrier, telemetry.scrub)
        self.redis = RedisMaster(lambda: live.current.redis, self.retrier, telemetry, timeouts)
        self.s3 = self.bucket(settings.ceph.bucket)
        dsn = settings.engine.dsn
        self.engine = Engine(dsn.get_secret_value(), self.retrier) if dsn else None

    def bucket(self, name: str) -> S3:
        return S3(self._s3_client, name, self.retrier, self.timeouts)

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
        cleaner = Cleaner(keys, objects, self.engine, self.settings, metrics, self.timeouts)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(cleaner.run())
            yield cleaner
            running.cancel()


@asynccontextmanager
async def assembled(
    live: LiveSettings, telemetry: Telemetry, timeouts: Timeouts, retry_timeout: float | None
) -> AsyncIterator[Clients]:
    """`retry_timeout` is how many seconds an outage is waited out; None is for ever."""
    async with AsyncExitStack() as stack:
        ceph = live.current.ceph
        # A command that does not use the bucket needs none of these.
        complete = ceph.http_endpoint and ceph.access_key and ceph.secret_key
        clients = Clients(
            live,
            telemetry,
            timeouts,
            retry_timeout,
            complete
            and await stack.enter_async_context(s3_client(lambda: live.current.ceph, timeouts)),
        )
        stack.push_async_callback(clients.redis.close)
        if clients.engine:
            stack.callback(clients.engine.close)
        yield clients
