"""The work on one assignment of partitions. It ends with the assignment, so revoked work never commits."""

import asyncio
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from worker.errors import Outage, describe
from worker.kafka.gate import Gate
from worker.kafka.ledger import Ledger, Partition
from worker.kafka.reader import Reader
from worker.kafka.role import Role
from worker.rules.events import Record
from worker.telemetry import Telemetry
from worker.timeouts import Timeouts

_MOST_BYTES_IN_FLIGHT = 32 * 2**20


class Assignment:
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        partitions: Collection[TopicPartition],
        tasks: asyncio.TaskGroup,
        telemetry: Telemetry,
        timeouts: Timeouts,
        gate: Gate,
        role: Role,
    ) -> None:
        self.partitions = partitions
        self.reader = Reader(consumer, partitions, telemetry, gate)
        self._consumer = consumer
        self._tasks = tasks
        self._telemetry = telemetry
        self._timeouts = timeouts
        self._gate = gate
        self._role = role
        self._committed_stamp: str | None = None
        self._ledger = Ledger()
        self._committed: dict[Partition, int] = {}
        self._awaiting_commit: list[tuple[Record, Callable[[], None]]] = []
        self._work: set[asyncio.Task[None]] = set()
        self._upkeep = [
            tasks.create_task(self._keep_committing()),
            tasks.create_task(self._keep_measuring()),
        ]

    async def poll(
        self, dispatch: Callable[[list[Record], "Assignment"], None], max_in_flight: int
    ) -> None:
        ledger = self._ledger
        full = ledger.records >= max_in_flight or ledger.bytes >= _MOST_BYTES_IN_FLIGHT
        records, positions = await self.reader.poll(paused=full or self._gate.stamp() is None)
        if not self.reader.revoked:
            dispatch(records, self)
            ledger.read_up_to |= positions
            self._telemetry.metrics.in_flight.set(ledger.records)
            self._telemetry.metrics.oldest_in_flight.set(ledger.oldest_age(time.monotonic()))

    def begin(self, records: Sequence[Record]) -> None:
        """Hold the commit at these records, given in the order they were read, until `finish`."""
        self._ledger.begin(records, time.monotonic())

    def finish(self, records: Sequence[Record]) -> None:
        self._ledger.finish(records)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)

    def after_commit(self, record: Record, action: Callable[[], None]) -> None:
        self._awaiting_commit.append((record, action))

    async def drain(self) -> None:
        """Give the work a moment to finish, cancel the rest, and commit what is done."""
        self.reader.revoke()
        try:
            if self._work:
                await asyncio.wait(self._work, timeout=self._timeouts.kafka_drain)
            self._cancel()
            await self._commit()
        finally:
            self.abandon()

    def abandon(self) -> None:
        self.reader.revoke()
        self._cancel()
        metrics, health = self._telemetry.metrics, self._telemetry.health
        metrics.lag.clear()
        for gauge in (metrics.in_flight, metrics.oldest_in_flight, metrics.open_transaction):
            gauge.set(0)
        health.abandoned(self._commit)
        health.abandoned(self._measure)

    def _cancel(self) -> None:
        for task in (*self._work, *self._upkeep):
            task.cancel()

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(self._timeouts.kafka_commit_interval)
            await self._commit()

    async def _commit(self) -> None:
        stamp = self._gate.stamp()
        moved = self._ledger.committable()
        if stamp == self._committed_stamp:
            moved = dict(moved.items() - self._committed.items())
        if not moved or stamp is None or self._role is Role.OBSERVER:
            return
        offsets = {TopicPartition(*place): (offset, stamp) for place, offset in moved.items()}
        # CommitFailedError means that a rebalance has begun, and the new owner repeats the work.
        with suppress(CommitFailedError):
            if not await self._reaches_broker(
                self._commit, self._consumer.commit(offsets), self._timeouts.kafka_commit
            ):
                return
            self._committed |= moved
            self._committed_stamp = stamp
            self._gate.committed(moved)
            waiting, self._awaiting_commit = self._awaiting_commit, []
            for record, action in waiting:
                if record.offset < self._committed.get((record.topic, record.partition), 0):
                    action()
                else:
                    self.after_commit(record, action)

    async def _keep_measuring(self) -> None:
        while self.partitions:
            await asyncio.sleep(self._timeouts.kafka_measure_interval / 2)
            await self._reaches_broker(
                self._measure, self._measure(), self._timeouts.kafka_measure_interval
            )
            await asyncio.sleep(self._timeouts.kafka_measure_interval / 2)

    async def _measure(self) -> None:
        # Asked of the broker, because a paused partition's fetches would not tell.
        consumer, metrics = self._consumer, self._telemetry.metrics
        readable = await consumer.end_offsets(list(self.partitions))
        for partition, offset in self._ledger.committable().items():
            metrics.lag.labels(*partition).set(max(readable[partition] - offset, 0))
        gaps = (
            (consumer.highwater(tp) or 0) - (consumer.last_stable_offset(tp) or 0)
            for tp in self.partitions
        )
        metrics.open_transaction.set(sum(gaps))

    async def _reaches_broker(
        self, operation: object, request: Coroutine[Any, Any, None], deadline: float
    ) -> bool:
        try:
            async with asyncio.timeout(deadline):
                await request
        except CommitFailedError:
            raise
        except (KafkaError, TimeoutError) as error:
            self._telemetry.health.failing(operation, Outage("kafka", describe(error)))
            return False
        self._telemetry.health.working(operation, "kafka")
        return True
