"""Reading the history topic, receipts, metrics and dead letters."""

import asyncio
import json
import os
import time

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from testbed.deployment import eventually
from testbed.trees import Instance
from tests.helpers import assert_clean, assert_discreet, reaches, start_plain


async def test_receipt_and_metrics(deployment, registry, rng):
    worker = await deployment.run()
    (instance,) = await start_plain(registry, rng)
    await registry.end([instance])
    await assert_clean(deployment)
    (receipt,) = worker.logs("receipt")
    assert receipt.pop("@timestamp").endswith("Z")
    assert 0 <= receipt.pop("seconds_since_end") < 90
    assert receipt.pop("partition") in range(3)
    assert receipt == {
        "level": "INFO",
        "message": "receipt",
        "process_instance_id": instance.id,
        "state": "COMPLETED",
        "outcome": "cleaned",
        "redis_keys": 5,
        "ceph_objects": 2,
        "left": ["start data could not be traced"],
        "topic": registry.history.topic,
        "offset": 4,
    }
    assert await worker.metric("records_total", outcome="skipped") == 3
    assert await worker.metric("records_total", outcome="cleaned") == 1
    assert await worker.metric("keys_deleted_total") == 5
    assert await worker.metric("objects_deleted_total") == 2
    assert await worker.metric("erasure_seconds_count") == 1
    assert (
        await worker.metric("store_latency_seconds_count", store="ceph", operation="delete_objects")
        == 1
    )
    assert worker.logs("no engine.dsn")
    assert_discreet((await worker.get("/metrics"))[1])

    await registry.end([instance])
    await assert_clean(deployment)
    assert worker.logs("receipt")[1]["redis_keys"] == 0


async def test_aborted_and_open_transactions_delete_nothing(deployment, registry, rng):
    aborted, slow = await start_plain(registry, rng, 2)
    await registry.history.publish([(aborted.id, aborted.record("COMPLETED"))], abort=True)
    worker = await deployment.run()
    async with registry.history.transaction([(slow.id, slow.record("COMPLETED"))]):
        await reaches(worker, "open_transaction_records")
        assert (await registry.audit()).clean
        registry.ended.add(slow.id)
    await eventually(lambda: worker.logs("receipt"))
    await assert_clean(deployment)


async def test_every_compression(deployment, registry, rng):
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for instance, codec in zip(await start_plain(registry, rng, 4), codecs, strict=True):
        await registry.end([instance], announce=False)
        await registry.history.send(instance.record("COMPLETED") + b" " * 5000, codec=codec)
    await deployment.run()
    await assert_clean(deployment)


async def test_the_states_are_a_setting(deployment, registry, rng):
    cancelled, completed = await start_plain(registry, rng, 2)
    await registry.history.publish([(cancelled.id, cancelled.record("INTERNALLY_TERMINATED"))])
    await registry.end([completed])
    await deployment.run(settings={"cleanup.states": "COMPLETED,EXTERNALLY_TERMINATED"})
    await assert_clean(deployment)


async def test_the_delay_holds_young_ends_only(deployment, registry, rng):
    young, old = await start_plain(registry, rng, 2)
    await registry.history.send(young.record("COMPLETED"), partition=0)
    await registry.end([old], announce=False)
    long_ago = json.loads(old.record("COMPLETED")) | {"endTime": "2024-03-05T09:15:02.120Z"}
    await registry.history.send(json.dumps(long_ago).encode(), partition=0)
    worker = await deployment.run(settings={"cleanup.delay": "1h"})
    await eventually(lambda: worker.logs("receipt"))
    await reaches(worker, "lag_records", 2)
    assert (await registry.audit()).clean
    assert await worker.stop() == 0

    await registry.end([young])
    ended_at = time.time()
    worker = await deployment.run(settings={"cleanup.delay": "4s"})
    await assert_clean(deployment)
    assert time.time() - ended_at > 3
    assert all(receipt["seconds_since_end"] >= 4 for receipt in worker.logs("receipt"))


async def test_a_dry_run_changes_nothing(deployment, registry, rng):
    (instance,) = await start_plain(registry, rng)
    await registry.end([instance])
    await registry.history.send(b"not json")
    deployment.use_engine()
    before = await registry.stored()
    worker = await deployment.run("--dry-run")
    (receipt,) = await eventually(lambda: worker.logs("receipt"))
    await eventually(lambda: worker.logs("record rejected"))
    assert await worker.stop() == 0
    assert (receipt["outcome"], receipt["redis_keys"], receipt["ceph_objects"]) == ("dry_run", 5, 2)
    assert {item.name for item in instance.items} < set(receipt["would_delete"])
    assert await registry.stored() == before
    assert await registry.history.committed(deployment.group) == {}
    async with registry.history.admin() as admin:
        assert {deployment.dead_letter_topic, deployment.request_topic}.isdisjoint(
            await admin.list_topics()
        )


async def test_bad_ids_are_dead_lettered_without_a_storage_call(
    deployment, registry, rng, s3_proxy
):
    await start_plain(registry, rng, 3)
    bad_ids = [None, "", " ", "*", "?", "[a-f]*", "\\", "a/..", "a\n", 7, True, ["a"]]
    ends = [(None, Instance(bad, "").record("COMPLETED")) for bad in bad_ids]
    await registry.history.publish([*ends, (None, b'{"state":"COMPLETED"}'), ("tombstone", None)])
    registry.redis.config_resetstat()
    worker = await deployment.run()
    await assert_clean(deployment, dead_letters=len(bad_ids) + 1)
    assert await worker.metric("dead_letters_total", reason="invalid_id") == len(bad_ids) + 1
    assert {"cmdstat_scan", "cmdstat_sscan", "cmdstat_unlink"}.isdisjoint(
        registry.redis.info("commandstats")
    )
    assert {request.query["prefix"] for request, _ in s3_proxy.requests} == {"process/", "lowcode_"}


async def test_a_dead_letter_is_the_original_with_springs_headers(deployment, registry, rng):
    before, after = await start_plain(registry, rng, 2)
    await registry.end([before])
    headers = [("twice", b"1"), ("twice", b"\xff"), ("null", None)]
    stale = [("kafka_dlt-exception-message", b"from an earlier round")]
    value = before.record("PAUSED")
    an_hour_ago = int(time.time() - 3600) * 1000  # much older, and Kafka may expire the record
    sent = await registry.history.send(
        value, key=b"\x00key", partition=2, headers=headers + stale, timestamp_ms=an_hour_ago
    )
    await registry.end([after])
    await deployment.run()
    await assert_clean(deployment, dead_letters=1)
    (letter,) = await deployment.dead_letters()
    assert (letter.key, letter.value, list(letter.headers[:3])) == (b"\x00key", value, headers)
    spring = {name.removeprefix("kafka_dlt-"): content for name, content in letter.headers[3:]}
    assert len(letter.headers) == 11
    assert spring.pop("exception-message").startswith(b"state is none of")
    assert spring == {
        "original-topic": registry.history.topic.encode(),
        "original-partition": b"\0\0\0\2",
        "original-offset": sent.offset.to_bytes(8, "big"),
        "original-timestamp": an_hour_ago.to_bytes(8, "big"),
        "original-timestamp-type": b"CreateTime",
        "original-consumer-group": deployment.group.encode(),
        "exception-fqcn": b"worker.errors.UnknownState",
    }
    async with registry.history.admin() as admin:
        topic = ConfigResource(
            ConfigResourceType.TOPIC, deployment.dead_letter_topic, {"retention.ms": None}
        )
        (described,) = await admin.describe_configs([topic])
    assert described.resources[0][4][0][1] == str(30 * 86400 * 1000)


async def test_a_record_at_the_size_limit_is_dead_lettered_whole(deployment, registry):
    value = os.urandom(2**20 - 100)
    await registry.history.send(value)
    await deployment.run()
    await assert_clean(deployment, dead_letters=1)
    assert (await deployment.dead_letters())[0].value == value


async def test_only_the_oversized_letter_is_truncated_for_a_small_topic(deployment, registry):
    async with registry.history.admin() as admin:
        await admin.create_topics(
            [
                NewTopic(
                    deployment.dead_letter_topic, 1, 1, topic_configs={"max.message.bytes": "9000"}
                )
            ]
        )
    fitting = [os.urandom(5000), os.urandom(5000), b""]
    await registry.history.publish([("same", value) for value in (os.urandom(50_000), *fitting)])
    await deployment.run()
    await assert_clean(deployment, dead_letters=4)
    letters = {
        dict(letter.headers)["kafka_dlt-original-offset"][-1]: letter
        for letter in await deployment.dead_letters()
    }
    assert ("bpm-cleanup-truncated", b"true") in letters[0].headers
    assert [letters[offset].value for offset in (1, 2, 3)] == fitting


async def test_a_misspelt_topic_is_reported_and_not_created(deployment, registry):
    worker = deployment.launch(settings={"kafka.topic": "misspelt"})
    assert "topic misspelt does not exist" in await eventually(worker.obstacles)
    await asyncio.sleep(1)
    async with registry.history.admin() as admin:
        assert {"misspelt", deployment.dead_letter_topic}.isdisjoint(await admin.list_topics())
