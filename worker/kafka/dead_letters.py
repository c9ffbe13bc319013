"""The dead-letter topic. Whatever it holds is pending: settled letters are removed from it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import (
    CorruptRecordException,
    InvalidTimestampError,
    KafkaError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    UnknownError,
)

from worker.errors import Outage
from worker.kafka.clients import KafkaClients
from worker.kafka.letters import Letter, now_in_milliseconds
from worker.kafka.polling import read_between
from worker.kafka.topics import ensure_dead_letter_topic, visible_topics
from worker.retry import Retrier

_ABOUT_THE_CONTENT = (
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    CorruptRecordException,
    UnknownError,  # aiokafka has no name for INVALID_RECORD
)


@dataclass(frozen=True)
class Pending:
    """The letters that the topic held at one moment."""

    consumer: AIOKafkaConsumer
    starts: Mapping[TopicPartition, int]
    ends: Mapping[TopicPartition, int]

    @property
    def count(self) -> int:
        return sum(self.ends.values()) - sum(self.starts.values())

    async def read(self, *, first_only: bool = False) -> AsyncIterator[list[Letter]]:
        ends = self.ends
        if first_only:
            ends = {tp: min(end, self.starts[tp] + 1) for tp, end in ends.items()}
        async for records in read_between(self.consumer, self.starts, ends):
            yield [Letter.stored_as(record) for record in records]


class DeadLetters:
    """Writes, reads and removes the records that could not be handled."""

    def __init__(self, kafka: KafkaClients, retrier: Retrier, scrub: Callable[[str], str]) -> None:
        self._kafka = kafka
        self._retrier = retrier
        self._scrub = scrub
        self._topic = kafka.settings.dead_letter_topic

    async def send(self, letters: Sequence[Letter]) -> None:
        """Return once every letter is acknowledged."""
        unsent = {number: letter.scrubbed(self._scrub) for number, letter in enumerate(letters)}
        if unsent:
            await self._retrier.call("kafka", "dead_letter", partial(self._send, unsent))

    @asynccontextmanager
    async def pending(self) -> AsyncIterator[Pending]:
        topic = (await visible_topics(self._kafka)).get(self._topic)
        partitions = topic.partitions if topic else []
        async with self._kafka.consumer(fetch_max_wait_ms=50) as consumer:
            if partitions:
                consumer.assign(partitions)
            starts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
            yield Pending(consumer, starts, ends)

    async def remove_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        async with self._kafka.admin() as admin:
            await admin.delete_records({tp: RecordsToDelete(at) for tp, at in offsets.items()})

    async def _send(self, unsent: dict[int, Letter]) -> None:
        """Removes each letter from `unsent` as it is acknowledged."""
        try:
            await ensure_dead_letter_topic(self._kafka)
            # Letters are rare, so each batch gets a producer with no state left from an outage.
            async with self._kafka.producer() as producer:
                await self._send_together(producer, unsent)
                # A broker that objects to one letter refuses those that were sent with it.
                for number, letter in list(unsent.items()):
                    async with asyncio.timeout(self._kafka.timeouts.kafka_send):
                        await self._send_alone(producer, letter)
                    del unsent[number]
        except Outage as outage:
            raise Outage("kafka", f"cannot write to {self._topic}: {outage.cause}") from None

    async def _send_together(self, producer: AIOKafkaProducer, unsent: dict[int, Letter]) -> None:
        receipts = {}
        for number, letter in unsent.items():
            try:
                receipts[number] = await self._queue(producer, letter)
            except MessageSizeTooLargeError:  # over the client's own limit
                receipts[number] = await self._queue(producer, letter.truncated())
        await asyncio.wait(receipts.values(), timeout=self._kafka.timeouts.kafka_send)
        for number, receipt in receipts.items():
            if receipt.done() and not receipt.exception():
                del unsent[number]

    async def _send_alone(self, producer: AIOKafkaProducer, letter: Letter) -> None:
        """Gives up what the broker objects to. That happens in a topic that others created."""
        gave_up_timestamp = False
        gave_up_content = False
        while True:
            try:
                await (await self._queue(producer, letter))
                return
            except KafkaError as error:
                if isinstance(error, InvalidTimestampError) and not gave_up_timestamp:
                    letter = replace(letter, timestamp=now_in_milliseconds())
                    gave_up_timestamp = True
                elif isinstance(error, _ABOUT_THE_CONTENT) and not gave_up_content:
                    letter = letter.truncated()
                    gave_up_content = True
                else:
                    raise

    async def _queue(self, producer: AIOKafkaProducer, letter: Letter) -> asyncio.Future[object]:
        value = letter.value
        if letter.key is None and value is None:
            value = b""  # aiokafka needs one of the two
        receipt: asyncio.Future[object] = await producer.send(
            self._topic,
            value,
            letter.key,
            timestamp_ms=letter.timestamp,
            headers=list(letter.headers),
        )
        return receipt
