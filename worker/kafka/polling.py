"""Takes records from a consumer, in portions that are bounded in bytes."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping

from aiokafka import AIOKafkaConsumer, TopicPartition

from worker.errors import Outage
from worker.kafka.ledger import size_of
from worker.rules.events import Record
from worker.timeouts import Timeouts

_MOST_RECORDS = 10_000
_MOST_BYTES = 8 * 2**20
_RECORDS_PER_STEP = 20
"""A fetch is bounded before it is decompressed, so its true size shows only step by step."""


async def poll_into(records: list[Record], consumer: AIOKafkaConsumer, wait: float) -> None:
    """Appends, so that the records taken before an error are not lost with it."""
    await asyncio.sleep(0)  # a poll that finds records never yields to other tasks
    size = 0
    while size < _MOST_BYTES and len(records) < _MOST_RECORDS:
        timeout_ms = 0 if records else wait * 1000
        polled = await consumer.getmany(timeout_ms=timeout_ms, max_records=_RECORDS_PER_STEP)
        if not polled:
            return
        for step in polled.values():
            records += step
            size += size_of(step)


async def read_between(
    consumer: AIOKafkaConsumer,
    starts: Mapping[TopicPartition, int],
    ends: Mapping[TopicPartition, int],
    timeout: float = Timeouts.kafka_fetch,
) -> AsyncIterator[list[Record]]:
    """The records of the consumer's assigned partitions, from `starts` up to `ends`."""
    for partition, start in starts.items():
        consumer.seek(partition, start)
    positions = dict(starts)
    moved_at = time.monotonic()
    while unread := {partition for partition in ends if positions[partition] < ends[partition]}:
        if time.monotonic() - moved_at > timeout:
            raise Outage("kafka", "no answer in time")
        consumer.pause(*consumer.assignment() - unread)
        consumer.resume(*unread & consumer.paused())
        polled: list[Record] = []
        await poll_into(polled, consumer, 0.1)
        async with asyncio.timeout(timeout):
            reached = {partition: await consumer.position(partition) for partition in unread}
        wanted = [r for r in polled if r.offset < ends[TopicPartition(r.topic, r.partition)]]
        if wanted:
            yield wanted
        if not reached.items() <= positions.items():
            moved_at = time.monotonic()
        positions |= reached
