"""The history topic, written in transactions as the engine writes it."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

Message = tuple[str | None, bytes | None]


class History:
    """One registry's history topic, and a look at its consumer groups and other topics."""

    def __init__(self, address: str, topic: str, partitions: int) -> None:
        self.address = address
        self.topic = topic
        self.partitions = [TopicPartition(topic, number) for number in range(partitions)]
        self._producer: AIOKafkaProducer | None = None
        self._transactional_id = f"bpms-{uuid.uuid4()}"
        self._one_transaction = asyncio.Lock()

    async def create(self) -> None:
        async with self.admin() as admin:
            await admin.create_topics([NewTopic(self.topic, len(self.partitions), 1)])
            while self.topic not in await admin.list_topics():
                await asyncio.sleep(0.02)

    async def close(self) -> None:
        producer = self._producer
        self._producer = None
        if producer:
            with suppress(Exception):
                await asyncio.wait_for(producer.stop(), 3)

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()

    @asynccontextmanager
    async def transaction(
        self, messages: Iterable[Message], *, abort: bool = False
    ) -> AsyncIterator[None]:
        """The messages are in the log, uncommitted, for as long as the block runs."""
        async with self._one_transaction:
            if self._producer is None:
                self._producer = AIOKafkaProducer(
                    bootstrap_servers=self.address,
                    transactional_id=self._transactional_id,
                    max_batch_size=256 * 1024,
                    retry_backoff_ms=20,
                )
                await self._producer.start()
            producer = self._producer
            await producer.begin_transaction()
            sent = [
                await producer.send(self.topic, value, key and key.encode())
                for key, value in messages
            ]
            await asyncio.gather(*sent)
            yield
            await (producer.abort_transaction() if abort else producer.commit_transaction())

    async def publish(self, messages: Iterable[Message], *, abort: bool = False) -> None:
        async with self.transaction(messages, abort=abort):
            pass

    async def send(
        self, value: bytes | None, topic: str = "", codec: str | None = None, **fields: Any
    ) -> Any:
        """One record outside any transaction, with whatever key, headers or partition."""
        options = {"compression_type": codec, "max_request_size": 2**24, "enable_idempotence": True}
        async with AIOKafkaProducer(bootstrap_servers=self.address, **options) as producer:
            return await producer.send_and_wait(topic or self.topic, value, **fields)

    async def committed(self, group: str) -> dict[TopicPartition, int]:
        async with self.admin() as admin:
            return {
                tp: entry.offset
                for tp, entry in (await admin.list_consumer_group_offsets(group)).items()
            }

    async def lag(self, group: str) -> int:
        async with AIOKafkaConsumer(bootstrap_servers=self.address, group_id=group) as consumer:
            ends = await consumer.end_offsets(self.partitions)
            return int(sum([end - (await consumer.committed(tp) or 0) for tp, end in ends.items()]))

    async def read(self, topic: str) -> list[Any]:
        """Every record of a topic with one partition, or none if there is no such topic."""
        return await self._read([TopicPartition(topic, 0)], "read_uncommitted")

    async def read_committed(self) -> list[Any]:
        """Every committed record of the history topic."""
        return await self._read(self.partitions, "read_committed")

    async def _read(self, partitions: list[TopicPartition], isolation: str) -> list[Any]:
        records: list[Any] = []
        async with AIOKafkaConsumer(
            bootstrap_servers=self.address, auto_offset_reset="earliest", isolation_level=isolation
        ) as consumer:
            if partitions[0].topic not in await consumer.topics():
                return records
            consumer.assign(partitions)
            for partition, end in (await consumer.end_offsets(partitions)).items():
                while await consumer.position(partition) < end:
                    fetched = await consumer.getmany(partition, timeout_ms=200)
                    records += fetched.get(partition, [])
        return records
