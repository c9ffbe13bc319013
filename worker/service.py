"""`bpm-cleanup run`: the worker's tasks, from start-up to a clean stop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from worker.cleanup.cleaner import Cleaner
from worker.cleanup.start_data import StartDataRecorder
from worker.dispatcher import Dispatcher
from worker.errors import Outage
from worker.kafka.consumer import Consumer
from worker.kafka.gate import OpenGate
from worker.kafka.role import Role
from worker.rules.names import FILES
from worker.settings.model import Sweep
from worker.stores.bucket_check import refuse_permanent_bucket
from worker.sweep.scheduler import Scheduler
from worker.wiring import Clients


class Service:
    def __init__(
        self,
        clients: Clients,
        cleaner: Cleaner,
        reload: Callable[[], Sweep | None],
        *,
        dry_run: bool,
        sweeps: bool,
    ) -> None:
        settings, telemetry, engine = clients.settings, clients.telemetry, clients.engine
        self._clients, self._dry_run = clients, dry_run
        self._scheduler = self._start_data = None
        if engine and sweeps:
            self._scheduler = Scheduler(clients.sweeper(engine), telemetry, reload, dry_run=dry_run)
        if engine and not dry_run:
            self._start_data = StartDataRecorder(
                engine, clients.redis, clients.ownership, telemetry.metrics
            )
        request_sweep = self._scheduler.request if self._scheduler else None
        self._dispatcher = Dispatcher(
            settings,
            telemetry,
            cleaner,
            clients.dead_letters,
            self._start_data,
            request_sweep,
            dry_run=dry_run,
        )
        self._consumer = Consumer(
            clients.kafka,
            settings,
            telemetry,
            self._dispatcher.dispatch,
            cleaner.hurry,
            gate=OpenGate(),
            role=Role.OBSERVER if dry_run else Role.MEMBER,
        )

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. A task that fails takes the others with it."""
        log, kafka = self._clients.telemetry.log, self._clients.settings.kafka
        log.info("starting", topic=kafka.topic, group=kafka.group_id, dry_run=self._dry_run)
        if not self._clients.engine:
            log.warning(
                "no engine.dsn: start forms cannot be traced and nothing is swept; "
                "keep the platform's form-data cleaner on"
            )
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(self._work())
            await stop.wait()
            log.info("stopping")
            await self._consumer.stop()
            working.cancel()

    async def _work(self) -> None:
        clients = self._clients
        probes: list[Callable[[], Awaitable[object]]] = [
            clients.redis.probe,
            partial(clients.s3.page, FILES.head, limit=1),
        ]
        if clients.engine:
            probes.append(partial(clients.engine.running, []))
        async with asyncio.TaskGroup() as tasks:
            for probe in probes:
                tasks.create_task(_repeat(probe, clients.timeouts.probe_interval))
            await refuse_permanent_bucket(clients.s3, clients.ownership)
            for task in self._tasks():
                tasks.create_task(task)

    def _tasks(self) -> list[Coroutine[Any, Any, None]]:
        tasks = [
            self._consumer.run(),
            self._dispatcher.run(),
            _repeat(self._count_letters, self._clients.timeouts.dead_letter_count_interval),
        ]
        if self._start_data:
            tasks.append(self._start_data.run())
        if self._scheduler:
            # Exactly one member holds this partition, which makes it the one that fires.
            first = TopicPartition(self._clients.settings.kafka.request_topic, 0)
            tasks.append(self._scheduler.run(partial(self._consumer.holds, first)))
        return tasks

    async def _count_letters(self) -> None:
        telemetry, retention = (
            self._clients.telemetry,
            self._clients.settings.kafka.dead_letter_retention,
        )
        try:
            async with self._clients.dead_letters.pending() as pending:
                written = [
                    letter.timestamp
                    async for batch in pending.read(first_only=True)
                    for letter in batch
                ]
        except Outage as outage:  # only a gauge depends on it
            telemetry.log.warning("cannot count dead letters", cause=outage.cause)
            return
        telemetry.metrics.dead_letters_pending.set(pending.count)
        telemetry.metrics.dead_letter_expiry.set(min(written) / 1000 + retention if written else 0)


async def _repeat(action: Callable[[], Awaitable[object]], interval: float) -> None:
    while True:
        await action()
        await asyncio.sleep(interval)
