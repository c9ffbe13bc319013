"""Polls a set of partitions so that no record is ever passed over unnoticed."""

import asyncio
import time
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import (
    CorruptRecordException,
    KafkaError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    UnsupportedCodecError,
)

from worker.errors import Outage
from worker.kafka.gate import Gate
from worker.rules.events import Record
from worker.telemetry import Telemetry

_RECORDS_PER_POLL = 10_000
_SEARCH_FOR, _RETRY_UNDECODABLE_AFTER = 3, 30


class Reader:
    def __init__(
        self,
        consumer: AIOKafkaConsumer,
        partitions: Collection[TopicPartition],
        telemetry: Telemetry,
        gate: Gate,
    ) -> None:
        self._gate = gate
        self._consumer, self._partitions, self._telemetry = consumer, partitions, telemetry
        self.revoked = self.started = False
        self._next: dict[TopicPartition, int] = {}
        self._never_committed: set[TopicPartition] = set()
        self._undecodable: dict[TopicPartition, float] = {}
        self._searching_until = 0.0
        consumer.pause(*partitions)

    def revoke(self) -> None:
        self.revoked = True
        for partition in self._undecodable:
            self._telemetry.health.abandoned((self, partition))

    def last_fetch(self) -> int | None:
        """When the broker last answered a fetch, in milliseconds, or None if none is wanted."""
        wanted = set(self._partitions) - self._consumer.paused()
        return max((self._consumer.last_poll_timestamp(tp) or 0 for tp in wanted), default=None)

    async def poll(self, *, paused: bool) -> tuple[list[Record], dict[TopicPartition, int]]:
        """New records, and how far each partition has been read. Both are void once `revoked` is set."""
        records: list[Record] = []
        try:
            if not self.started:
                await self._start()
            else:
                self._throttle(paused)
                await (
                    self._poll_each(records)
                    if self._searching()
                    else self._poll_all(records, paused)
                )
        except NoOffsetForPartitionError:
            pass  # `_start` has dealt with it, or is about to
        except OffsetOutOfRangeError as error:
            for partition, offset in error.args[0].items():
                await self._skip_expired(partition, offset)
        if self.revoked or not self.started:
            return [], {}
        fetched = [tp for tp in self._partitions if self._consumer.last_poll_timestamp(tp)]
        positions = {partition: await self._consumer.position(partition) for partition in fetched}
        self._next |= positions
        return records, positions

    async def _start(self) -> None:
        for partition in self._partitions:
            committed = await self._consumer.committed(partition)
            if self.revoked:
                return
            if committed is None:
                self._never_committed.add(partition)
            self._seek(partition, committed or 0)
        self.started = True

    def _throttle(self, paused: bool) -> None:
        now = time.monotonic()
        held = {
            tp for tp, since in self._undecodable.items() if now - since < _RETRY_UNDECODABLE_AFTER
        }
        held = set(self._partitions) if paused else held
        were_held = self._consumer.paused()
        self._consumer.pause(*held - were_held)
        self._consumer.resume(*were_held - held)

    async def _poll_all(self, records: list[Record], paused: bool) -> None:
        try:
            polled = await self._consumer.getmany(
                timeout_ms=50 if paused else 500, max_records=_RECORDS_PER_POLL
            )
        except Exception as error:
            if not _is_undecodable(error):
                raise
            # Other partitions' records were dropped with the error, and it does not say whose it is.
            self._searching_until = time.monotonic() + _SEARCH_FOR
            for partition, offset in {} if self.revoked else self._next.items():
                self._seek(partition, offset)
            return
        for partition, batch in polled.items():
            records += batch
            if self._undecodable.pop(partition, None):
                self._telemetry.health.working((self, partition), "kafka")

    def _searching(self) -> bool:
        return time.monotonic() < self._searching_until

    async def _poll_each(self, records: list[Record]) -> None:
        """One record of one partition at a time, so that an error loses nothing and has an address."""
        await asyncio.sleep(0.02)
        for partition in self._partitions:
            try:
                while not self.revoked and len(records) < _RECORDS_PER_POLL:
                    if not (polled := await self._consumer.getmany(partition, max_records=1)):
                        break
                    records += polled[partition]
            except Exception as error:
                if not _is_undecodable(error):
                    raise
                # Its bytes are out of reach, so there can be no dead letter, and it must not be skipped.
                offset = await self._consumer.position(partition)
                self._seek(partition, offset)
                self._undecodable[partition], self._searching_until = time.monotonic(), 0
                place = f"{partition.topic} partition {partition.partition} at offset {offset}"
                cause = f"cannot decode {place} ({type(error).__name__}); that partition waits"
                self._telemetry.health.failing((self, partition), Outage("kafka", cause))

    async def _skip_expired(self, partition: TopicPartition, offset: int) -> None:
        earliest = (await self._consumer.beginning_offsets([partition]))[partition]
        if self.revoked:
            return
        self._seek(partition, earliest)
        first_read = offset == 0 and partition in self._never_committed
        if first_read:
            # Kafka may have forgotten the group, which then looks like a new one.
            remembered = self._gate.remembered(*partition)
            offset = earliest if remembered is None else remembered
        if offset < earliest or not first_read:
            lost = max(earliest - offset, 0)
            self._telemetry.metrics.expired.inc(lost)
            self._telemetry.log.error(
                "records are gone from Kafka before they were read: their data stays until a sweep",
                **partition._asdict(),
                wanted_offset=offset,
                earliest_offset=earliest,
                offsets_lost=lost,
            )

    def _seek(self, partition: TopicPartition, offset: int) -> None:
        self._consumer.seek(partition, offset)
        self._next[partition] = offset


def _is_undecodable(error: Exception) -> bool:
    return not isinstance(error, KafkaError) or isinstance(
        error, CorruptRecordException | UnsupportedCodecError
    )
