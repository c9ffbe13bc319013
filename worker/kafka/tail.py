"""What the end of the history topic says is running: a witness that does not depend on the engine."""

from contextlib import suppress

from worker.kafka.clients import KafkaClients
from worker.kafka.topics import read_between, visible_topics
from worker.rules.events import End, Start, read_history
from worker.rules.rejections import Rejection

_OFFSETS_PER_PARTITION = 2000


async def started_and_not_ended(kafka: KafkaClients) -> set[str]:
    partitions = (await visible_topics(kafka))[kafka.settings.topic].partitions
    running: set[str] = set()
    async with kafka.consumer(fetch_max_wait_ms=50) as consumer:
        consumer.assign(partitions)
        firsts, ends = (
            await consumer.beginning_offsets(partitions),
            await consumer.end_offsets(partitions),
        )
        starts = {tp: max(firsts[tp], ends[tp] - _OFFSETS_PER_PARTITION) for tp in partitions}
        async for records in read_between(consumer, starts, ends):
            for record in records:
                with suppress(Rejection):
                    event = read_history(record)
                    if isinstance(event, Start):
                        running.add(event.id)
                    elif isinstance(event, End):
                        running.discard(event.id)
    return running
