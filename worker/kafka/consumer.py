"""Membership of the consumer group: joins, hands partitions over, and rebuilds a client that has failed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError

from worker.errors import Outage
from worker.kafka.assignment import Assignment
from worker.kafka.clients import KafkaClients
from worker.kafka.gate import Gate
from worker.kafka.role import Role
from worker.kafka.topics import ensure_dead_letter_topic, ensure_request_topic, visible_topics
from worker.retry import backoff
from worker.rules.events import Record
from worker.settings import Settings
from worker.telemetry import Telemetry


class Consumer:
    def __init__(
        self,
        clients: KafkaClients,
        settings: Settings,
        telemetry: Telemetry,
        dispatch: Callable[[list[Record], Assignment], None],
        before_drain: Callable[[], None],
        *,
        gate: Gate,
        role: Role,
    ) -> None:
        self._clients, self._settings, self._telemetry = clients, settings, telemetry
        self._timeouts = clients.timeouts
        self._dispatch = dispatch
        self._before_drain = before_drain
        self._gate = gate
        self._role = role
        self._assignment: Assignment | None = None
        self._draining: asyncio.Task[None] | None = None
        self._stopping = False
        self._failures = 0

    async def run(self) -> None:
        while True:
            try:
                await self._session()
            except Outage as outage:
                self._telemetry.health.failing(self, outage)
            self._failures += 1
            await asyncio.sleep(backoff(self._failures, self._timeouts))

    async def stop(self) -> None:
        """Take no more work, and commit what finishes in time. The caller then cancels `run`."""
        self._stopping = True
        await self._drain()

    async def holds(self, partition: TopicPartition) -> bool:
        """Waits out a rebalance, in which nobody holds anything."""
        while self._assignment is None:
            await asyncio.sleep(0.2)
        return partition in self._assignment.partitions

    async def _session(self) -> None:
        kafka = self._settings.kafka
        topics = await self._prepare_topics()
        # A rebalance must outlast a drain, or the member that drains is evicted.
        rebalance = 2 * (self._timeouts.kafka_drain + self._timeouts.kafka_commit)
        client = self._clients.consumer(
            group_id=kafka.group_id,
            auto_offset_reset="none",  # a silent reset would hide expired records
            heartbeat_interval_ms=1500,
            consumer_timeout_ms=1000,
            max_poll_interval_ms=int(kafka.max_poll_interval * 1000),
            rebalance_timeout_ms=int(rebalance * 1000),
            request_timeout_ms=int((rebalance + self._timeouts.kafka_request) * 1000),
        )
        async with client as consumer, asyncio.TaskGroup() as tasks:
            listener = _Listener(
                lambda partitions: self._assign(consumer, partitions, tasks), self._drain
            )
            try:
                if self._role is Role.OBSERVER:
                    consumer.assign(
                        [partition for partitions in topics.values() for partition in partitions]
                    )
                    self._assign(consumer, consumer.assignment(), tasks)
                else:
                    consumer.subscribe(list(topics), listener=listener)
                tasks.create_task(self._watch())
                while True:
                    await self._poll(consumer)
            finally:
                listener.active = False
                if self._assignment:
                    self._assignment.abandon()
                self._assignment = None

    async def _prepare_topics(self) -> dict[str, list[TopicPartition]]:
        kafka, has_engine = self._settings.kafka, bool(self._settings.engine.dsn)
        topics = await visible_topics(self._clients)
        if self._role is Role.MEMBER and kafka.dead_letter_topic not in topics:
            try:
                await ensure_dead_letter_topic(self._clients)
            except Outage as outage:  # good records need not wait for it
                self._telemetry.log.warning("no dead-letter topic yet", cause=outage.cause)
        if self._role is Role.MEMBER and has_engine and kafka.request_topic not in topics:
            await ensure_request_topic(self._clients)
            topics = await visible_topics(self._clients)
        wanted = (kafka.topic, kafka.request_topic) if has_engine else (kafka.topic,)
        return {name: topics[name].partitions for name in wanted if name in topics}

    async def _poll(self, consumer: AIOKafkaConsumer) -> None:
        if self._assignment:
            await self._assignment.poll(self._dispatch, self._settings.cleanup.max_in_flight)
        elif self._stopping:
            await asyncio.sleep(1)  # records polled now would only be dropped
        else:
            # Polling is how the group's errors surface. New partitions begin paused, so it returns nothing.
            with suppress(NoOffsetForPartitionError):
                await consumer.getmany(timeout_ms=20)

    def _assign(
        self,
        consumer: AIOKafkaConsumer,
        partitions: Collection[TopicPartition],
        tasks: asyncio.TaskGroup,
    ) -> None:
        if not self._stopping:
            self._assignment = Assignment(
                consumer, partitions, tasks, self._telemetry, self._timeouts, self._gate, self._role
            )
            self._telemetry.log.info("partitions assigned", count=len(partitions))

    async def _drain(self) -> None:
        if assignment := self._assignment:
            self._assignment = None
            self._before_drain()
            self._draining = asyncio.create_task(assignment.drain())
        if self._draining:  # a signal and a rebalance can meet
            await self._draining

    async def _watch(self) -> None:
        """A dead fetcher, or brokers that have moved, look just like an idle topic. Their silence shows."""
        health = self._telemetry.health
        while True:
            joining_since = time.monotonic()
            while not (self._assignment and self._assignment.reader.started):
                if time.monotonic() - joining_since > self._timeouts.kafka_join:
                    raise Outage("kafka", "could not join the consumer group in time")
                await asyncio.sleep(0.05)
            reader, last_fetch, heard_at = self._assignment.reader, 0, time.monotonic()
            while not reader.revoked:
                if (fetch := reader.last_fetch()) is None or fetch != last_fetch:
                    last_fetch, heard_at, self._failures = fetch or 0, time.monotonic(), 0
                    health.not_started = None
                    health.working(self, "kafka")
                elif time.monotonic() - heard_at > self._timeouts.kafka_fetch:
                    raise Outage("kafka", "no answer to fetches")
                await asyncio.sleep(1 if last_fetch else 0.05)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        assign: Callable[[Collection[TopicPartition]], None],
        drain: Callable[[], Awaitable[None]],
    ) -> None:
        self._assign, self._drain = assign, drain
        self.active = True
        """A client that is closing in the background must not touch its successor's work."""

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        if self.active:
            self._assign(assigned)

    async def on_partitions_revoked(self, revoked: object) -> None:
        if self.active:
            await self._drain()
