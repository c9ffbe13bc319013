"""Reads the last records of the history topic."""

from collections.abc import AsyncIterator

from worker.kafka.clients import KafkaClients
from worker.kafka.polling import read_between
from worker.kafka.topics import visible_topics
from worker.rules.events import Record

_OFFSETS_PER_PARTITION = 200


async def last_records(kafka: KafkaClients) -> AsyncIterator[list[Record]]:
    partitions = (await visible_topics(kafka))[kafka.settings.topic].partitions
    async with kafka.consumer(fetch_max_wait_ms=10) as consumer:
        consumer.assign(partitions)
        firsts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
        starts = {tp: max(firsts[tp], ends[tp] - _OFFSETS_PER_PARTITION) for tp in partitions}
        async for records in read_between(consumer, starts, ends):
            yield records
