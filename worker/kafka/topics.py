"""Finds, creates and reads whole topics, never naming one that a broker might then create by itself."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code
from aiokafka.protocol.produce import ProduceRequest

from worker.errors import Outage
from worker.kafka.clients import LARGEST_RECORD, KafkaClients
from worker.rules.events import Record


@dataclass(frozen=True)
class Topic:
    partitions: list[TopicPartition]
    replication: int


async def visible_topics(kafka: KafkaClients) -> dict[str, Topic]:
    """Those that this user may see. The history topic is among them."""
    async with kafka.admin() as admin:
        topics = {
            topic["topic"]: Topic(
                [
                    TopicPartition(topic["topic"], partition["partition"])
                    for partition in topic["partitions"]
                ],
                max((len(partition["replicas"]) for partition in topic["partitions"]), default=1),
            )
            for topic in await admin.describe_topics()
        }
    if (history := kafka.settings.topic) not in topics:
        raise Outage(
            "kafka",
            f"topic {history} does not exist, or this user may not see it: check kafka.topic",
        )
    return topics


async def ensure_dead_letter_topic(kafka: KafkaClients) -> None:
    retention = int(kafka.settings.dead_letter_retention * 1000)
    config = {
        "retention.ms": str(retention),
        "max.message.bytes": str(LARGEST_RECORD),
        "cleanup.policy": "delete",
    }
    await _ensure(kafka, kafka.settings.dead_letter_topic, 1, config)


async def ensure_request_topic(kafka: KafkaClients) -> None:
    await _ensure(kafka, kafka.settings.request_topic, None, {})


async def _ensure(
    kafka: KafkaClients, name: str, partitions: int | None, config: dict[str, str]
) -> None:
    topics = await visible_topics(kafka)
    if name in topics:
        return
    history = topics[kafka.settings.topic]
    new = NewTopic(
        name, partitions or len(history.partitions), history.replication, topic_configs=config
    )
    async with kafka.admin() as admin:
        await _create(admin, new)
        async with asyncio.timeout(kafka.timeouts.kafka_request):
            while name not in await admin.list_topics():
                await asyncio.sleep(0.05)


async def check_may_create(kafka: KafkaClients, name: str) -> None:
    async with kafka.admin() as admin:
        await _create(admin, NewTopic(name, 1, 1), validate_only=True)


async def check_may_write(kafka: KafkaClients, partition: TopicPartition) -> None:
    """Sends no records. A broker checks the permission first, and then refuses the request as invalid."""
    request = ProduceRequest(None, 1, 5000, [(partition.topic, [(partition.partition, b"")])])
    async with kafka.producer() as producer:
        reply = await producer.client.send(producer.client.get_random_node(), request)
    ((_, ((_, code, *_),)),) = reply.topics
    if code == TopicAuthorizationFailedError.errno:
        raise Outage("kafka", f"this user may not write to {partition.topic}")


async def _create(
    admin: AIOKafkaAdminClient, topic: NewTopic, *, validate_only: bool = False
) -> None:
    for _, code, *_ in (
        await admin.create_topics([topic], validate_only=validate_only)
    ).topic_errors:
        if code and code != TopicAlreadyExistsError.errno:
            raise Outage("kafka", f"cannot create topic {topic.name}: {for_code(code).__name__}")


async def read_between(
    consumer: AIOKafkaConsumer,
    starts: Mapping[TopicPartition, int],
    ends: Mapping[TopicPartition, int],
) -> AsyncIterator[list[Record]]:
    """The records of the consumer's assigned partitions, from `starts` up to `ends`."""
    for partition, start in starts.items():
        consumer.seek(partition, start)
    positions, idle_polls = dict(starts), 0
    while unread := [partition for partition in ends if positions[partition] < ends[partition]]:
        polled = await consumer.getmany(*unread, timeout_ms=100, max_records=5000)
        moved = {partition: await consumer.position(partition) for partition in unread}
        idle_polls = idle_polls + 1 if moved.items() <= positions.items() else 0
        if idle_polls > 100:
            raise Outage("kafka", "no answer in time")
        positions |= moved
        consumer.pause(
            *(partition for partition in unread if positions[partition] >= ends[partition])
        )
        if records := [
            record for tp, batch in polled.items() for record in batch if record.offset < ends[tp]
        ]:
            yield records
