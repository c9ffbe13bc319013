"""The workers that ours is compared with. Each is a process, on the same libraries."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import aioboto3
import redis.asyncio
import uvloop
import yaml
from aiobotocore.config import AioConfig
from aiokafka import AIOKafkaConsumer

from testbed.trees import FORMS, index_set

_END_STATES = ("COMPLETED", "EXTERNALLY_TERMINATED", "INTERNALLY_TERMINATED")


class Ordinary:
    """For each end: an index lookup, a listing and a delete. It misses unindexed keys."""

    at_once = 32

    def __init__(self, keys: Any, s3: Any, bucket: str) -> None:
        self.keys, self.s3, self.bucket = keys, s3, bucket

    async def clean(self, instance: str) -> None:
        members = await self.find_keys(instance)
        if members:
            await self.keys.srem(FORMS, *(key.partition(":")[2] for key in members))
        await self.keys.unlink(*members, index_set(instance))
        truncated = True
        while truncated:
            page = await self.call_s3("list_objects_v2", Prefix=f"process/{instance}/")
            if objects := [{"Key": entry["Key"]} for entry in page.get("Contents", ())]:
                await self.call_s3("delete_objects", Delete={"Objects": objects, "Quiet": True})
            truncated = page["IsTruncated"]

    async def find_keys(self, instance: str) -> set[str]:
        return set(await self.keys.smembers(index_set(instance)))

    async def call_s3(self, operation: str, **parameters: object) -> Any:
        return await getattr(self.s3, operation)(Bucket=self.bucket, **parameters)


class PlatformModel(Ordinary):
    """A model of the built-in cleaners: one at a time, listing the buckets before each call."""

    at_once = 1

    async def call_s3(self, operation: str, **parameters: object) -> Any:
        await self.s3.list_buckets()
        return await super().call_s3(operation, **parameters)


class ScanPerEvent(Ordinary):
    async def find_keys(self, instance: str) -> set[str]:
        return {key async for key in self.keys.scan_iter(f"{FORMS}:*{instance}[/_]*", count=1000)}


def s3_client(settings: dict[str, Any]) -> Any:
    return aioboto3.Session().client(
        "s3",
        endpoint_url=settings["ceph.http-endpoint"],
        region_name="us-east-1",
        aws_access_key_id=settings["ceph.access-key"],
        aws_secret_access_key=settings["ceph.secret-key"],
        config=AioConfig(s3={"addressing_style": "path"}, max_pool_connections=Ordinary.at_once),
    )


async def consume(kind: type[Ordinary], settings: dict[str, Any], redis_password: str) -> None:
    keys = redis.asyncio.Redis.from_url(
        settings["redis.url"], password=redis_password, decode_responses=True
    )
    consumer = AIOKafkaConsumer(
        settings["kafka.topic"],
        bootstrap_servers=settings["kafka.bootstrap-servers"],
        group_id=settings["kafka.group-id"],
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    async with consumer, s3_client(settings) as s3:
        rival, slots = kind(keys, s3, settings["ceph.bucket"]), asyncio.Semaphore(kind.at_once)
        print("joined", flush=True)

        async def clean(instance: str) -> None:
            async with slots:
                await rival.clean(instance)

        while True:
            polled = await consumer.getmany(timeout_ms=500, max_records=10_000)
            events = [json.loads(record.value) for records in polled.values() for record in records]
            await asyncio.gather(
                *(clean(e["processInstanceId"]) for e in events if e["state"] in _END_STATES)
            )
            if polled:
                await consumer.commit()


if __name__ == "__main__":
    name, config, password = sys.argv[1:]
    (chosen,) = (kind for kind in (Ordinary, PlatformModel, ScanPerEvent) if kind.__name__ == name)
    uvloop.run(consume(chosen, yaml.safe_load(Path(config).read_text()), password))
