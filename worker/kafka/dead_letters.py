"""The dead-letter topic. Whatever it holds is pending: settled letters are removed from it."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import MessageSizeTooLargeError

from worker.errors import Outage
from worker.kafka.clients import KafkaClients
from worker.kafka.letters import Letter
from worker.kafka.topics import ensure_dead_letter_topic, read_between, visible_topics
from worker.retry import Retrier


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
        ends = {
            tp: min(end, self.starts[tp] + 1) if first_only else end
            for tp, end in self.ends.items()
        }
        self.consumer.resume(*ends)
        async for records in read_between(self.consumer, self.starts, ends):
            yield [Letter.stored_as(record) for record in records]


class DeadLetters:
    def __init__(self, clients: KafkaClients, retrier: Retrier) -> None:
        self._clients, self._retrier, self._topic = (
            clients,
            retrier,
            clients.settings.dead_letter_topic,
        )

    async def send(self, letters: Sequence[Letter]) -> None:
        """Return once every letter is acknowledged."""
        unsent = dict(enumerate(letters))
        if unsent:
            await self._retrier.call("kafka", "dead_letter", partial(self._send, unsent))

    @asynccontextmanager
    async def pending(self) -> AsyncIterator[Pending]:
        topic = (await visible_topics(self._clients)).get(self._topic)
        async with self._clients.consumer(fetch_max_wait_ms=50) as consumer:
            partitions = topic.partitions if topic else []
            if partitions:
                consumer.assign(partitions)
            yield Pending(
                consumer,
                await consumer.beginning_offsets(partitions),
                await consumer.end_offsets(partitions),
            )

    async def remove_before(self, offsets: Mapping[TopicPartition, int]) -> None:
        async with self._clients.admin() as admin:
            await admin.delete_records(
                {tp: RecordsToDelete(offset) for tp, offset in offsets.items()}
            )

    async def _send(self, unsent: dict[int, Letter]) -> None:
        # Letters are rare, so each batch gets a new producer, with no state left from an outage.
        try:
            await ensure_dead_letter_topic(self._clients)
            async with self._clients.producer() as producer:
                receipts = {
                    number: await self._queue(producer, letter) for number, letter in unsent.items()
                }
                await asyncio.wait(receipts.values(), timeout=self._clients.timeouts.kafka_send)
                for number, receipt in receipts.items():
                    if receipt.done() and not receipt.exception():
                        del unsent[number]
                # Alone, so that one oversized letter does not get the rest of its batch truncated.
                for number, letter in list(unsent.items()):
                    await self._send_alone(producer, letter)
                    del unsent[number]
        except Outage as outage:
            raise Outage("kafka", f"cannot write to {self._topic}: {outage.cause}") from None

    async def _send_alone(self, producer: AIOKafkaProducer, letter: Letter) -> None:
        async with asyncio.timeout(self._clients.timeouts.kafka_send):
            try:
                await (await self._queue(producer, letter))
            except MessageSizeTooLargeError:
                await (await self._queue(producer, letter.truncated()))

    async def _queue(self, producer: AIOKafkaProducer, letter: Letter) -> asyncio.Future[object]:
        value = (
            b"" if letter.key is None and letter.value is None else letter.value
        )  # aiokafka needs one
        try:
            receipt: asyncio.Future[object] = await producer.send(
                self._topic,
                value,
                letter.key,
                timestamp_ms=letter.timestamp,
                headers=list(letter.headers),
            )
        except MessageSizeTooLargeError:  # over the client's own limit
            return await self._queue(producer, letter.truncated())
        return receipt
