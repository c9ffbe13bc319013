"""What the cluster says about itself and about our group. Nothing here joins the group."""

import asyncio

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest

from worker.errors import Outage
from worker.kafka.clients import KafkaClients


async def cluster_id(kafka: KafkaClients) -> str:
    cluster = await kafka.metadata()
    if not cluster.get("cluster_id"):
        raise Outage("kafka", "the broker named no cluster id")
    return str(cluster["cluster_id"])


async def group_stamps(kafka: KafkaClients) -> list[str]:
    """The metadata of each offset that the group has committed."""
    async with kafka.admin() as admin, asyncio.timeout(kafka.timeouts.kafka_request):
        while True:
            try:
                return await _stamps(admin, kafka.settings.group_id)
            except KafkaError as error:
                # A cluster's first group has no coordinator until somebody asks for one.
                if not error.retriable:
                    raise
            await asyncio.sleep(kafka.timeouts.first_backoff)


async def _stamps(admin: AIOKafkaAdminClient, group: str) -> list[str]:
    # aiokafka's own method ignores an error for the whole group, such as "still loading",
    # and so would report a group that has never committed.
    coordinator = await admin.find_coordinator(group)
    reply = await admin._send_request(OffsetFetchRequest(group, None), coordinator)
    offsets = [offset for _, partitions in reply.topics for offset in partitions]
    for code in (reply.error_code, *(code for *_, code in offsets)):
        if code:
            raise for_code(code)(f"cannot read the offsets of group {group}")
    return [stamp or "" for _, offset, stamp, _ in offsets if offset >= 0]
