"""Batches, brokers and topics that are legal, and that aiokafka alone would not survive."""

import asyncio
import gzip
import json
import signal
import socket
import time
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.cluster import ClusterMetadata
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from testbed.deployment import eventually
from testbed.servers.launcher import HOST
from tests.faults.in_process import clients_of
from tests.helpers import assert_clean, start_plain
from worker.errors import Outage
from worker.kafka.letters import Letter
from worker.kafka.topics import ensure_dead_letter_topic, visible_topics

HEADER_SIZE = 61


async def send_undecodable(history, topic, partition, *, compressed=False):
    """Three records, the second with a header name that is not UTF-8. Returns the first offset."""
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1000)
    for offset, header in enumerate(["fine", "name", "fine"]):
        builder.append(offset, None, None, b"{}", [(header, b"")])
    batch = builder.build().replace(b"name", b"\xff" * 4)
    if compressed:
        batch[HEADER_SIZE:] = gzip.compress(batch[HEADER_SIZE:])
        batch[22] |= 1  # the codec
        batch[8:12] = (len(batch) - 12).to_bytes(4)
    batch[17:21] = calc_crc32c(batch[21:]).to_bytes(4)
    async with AIOKafkaProducer(bootstrap_servers=history.address) as producer:
        request = ProduceRequest(None, 1, 5000, [(topic, [(partition, bytes(batch))])])
        reply = await producer.client.send(producer.client.get_random_node(), request)
    _, error_code, first_offset, *_ = reply.topics[0][1][0]
    assert error_code == 0
    return first_offset


async def test_an_undecodable_batch_is_a_dead_letter_for_every_reader(deployment, registry, rng):
    history = registry.history
    instances = await start_plain(registry, rng, 6)
    await registry.end(instances, announce=False)
    expected = set()
    for number, instance in enumerate(instances):
        await history.send(instance.record("COMPLETED"), partition=number % 3)
        if number < 2:
            first = await send_undecodable(history, history.topic, number, compressed=number == 1)
            place = f"offsets {first + 1} to {first + 2} of {history.topic} partition {number}"
            expected.add(f"cannot decode {place} (UnicodeDecodeError)")
    worker = await deployment.run()
    await assert_clean(deployment, dead_letters=2)
    await eventually(lambda: {line["error"] for line in worker.logs("record rejected")} == expected)

    await send_undecodable(history, deployment.dead_letter_topic, 0)
    await history.send(b"the last", deployment.dead_letter_topic)
    async with clients_of(deployment) as clients, clients.dead_letters.pending() as pending:
        letters = [letter async for batch in pending.read() for letter in batch]
    assert {letter.message for letter in letters[:2]} == expected
    assert letters[-2].value.startswith(b"cannot decode offsets 3 to 4")
    assert letters[-1].value == b"the last"


async def test_a_bootstrap_server_that_never_answers(deployment):
    with socket.create_server((HOST, 0)) as silent:
        address = f"{HOST}:{silent.getsockname()[1]}"
        both = {"kafka.bootstrap-servers": f"{address},{deployment.servers.kafka.address}"}
        async with clients_of(deployment, both) as clients:
            for _ in range(5):  # aiokafka would pick one at random
                async with clients.dead_letters.pending() as pending:
                    assert pending.count == 0
        deployment.timeouts = replace(deployment.timeouts, kafka_connect=0.2)
        async with clients_of(deployment, {"kafka.bootstrap-servers": address}) as clients:
            with pytest.raises(Outage, match=f"{address}: no answer in time"):
                await visible_topics(clients.kafka)


async def test_a_broker_that_names_no_controller(deployment, monkeypatch):
    """A real broker does that only for a moment after its start."""
    update = ClusterMetadata.update_metadata

    def without_controller(cluster, reply):
        reply.controller_id = -1
        update(cluster, reply)

    monkeypatch.setattr(ClusterMetadata, "update_metadata", without_controller)
    async with clients_of(deployment) as clients:
        with pytest.raises(Outage, match="an odd reply: AttributeError"):
            async with clients.kafka.admin() as admin:
                await admin.create_topics([NewTopic(deployment.dead_letter_topic, 1, 1)])
        asyncio.get_running_loop().call_later(0.5, monkeypatch.undo)
        await ensure_dead_letter_topic(clients.kafka)
        assert deployment.dead_letter_topic in await visible_topics(clients.kafka)


async def delete_history(history):
    await history.close()
    async with history.admin() as admin:
        await admin.delete_topics([history.topic])

        async def gone():
            return history.topic not in await admin.list_topics()

        await eventually(gone)


async def create_history(history):
    async def created():
        try:  # with ZooKeeper, the name stays taken for a moment
            async with asyncio.timeout(3):
                await history.create()
        except TimeoutError:
            return False
        return True

    await eventually(created)


async def test_a_topic_that_is_deleted_and_created_again(deployment, registry, rng):
    history = registry.history
    instances = await start_plain(registry, rng, 60, files=0)
    worker = await deployment.run()
    await deployment.caught_up()

    # The worker sees nothing of it, and its old offsets fit the new topic.
    worker.process.send_signal(signal.SIGSTOP)
    await delete_history(history)
    await create_history(history)
    await registry.end(instances[:50])
    await start_plain(registry, rng, 60, files=0)
    worker.process.send_signal(signal.SIGCONT)
    await assert_clean(deployment)
    assert worker.logs("a topic was deleted and created again")[0]["topic"] == history.topic

    # This broker would create the topic if the worker asked about it by name.
    await delete_history(history)

    async def missed():
        return f"topic {history.topic} does not exist" in await worker.obstacles()

    await eventually(missed)
    await create_history(history)
    await registry.end(instances[50:])
    await assert_clean(deployment)


async def topic_config(history, topic):
    async with history.admin() as admin:
        (reply,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    set_on_topic = 1
    return {name: value for name, value, _, by, *_ in reply.resources[0][4] if by == set_on_topic}


async def test_our_topics_state_what_we_depend_on(deployment, registry):
    deployment.use_engine()
    await deployment.run()
    for topic in (deployment.dead_letter_topic, deployment.request_topic):
        config = await topic_config(registry.history, topic)
        assert config["cleanup.policy"] == "delete"
        assert config["message.timestamp.type"] == "CreateTime"
        assert config["retention.bytes"] == "-1"
        assert str(2**63 - 1) in config.values()


async def test_a_dead_letter_topic_with_limits_of_its_own(deployment, registry, rng):
    history = registry.history
    topic = deployment.dead_letter_topic
    age = "difference" if deployment.servers.kafka.platform_version else "before"
    limits = {f"message.timestamp.{age}.max.ms": "60000", "max.message.bytes": "10000"}
    async with history.admin() as admin:
        await admin.create_topics([NewTopic(topic, 1, 1, topic_configs=limits)])
        await eventually(lambda: has_topic(admin, topic))
    yesterday = int((time.time() - 86400) * 1000)
    large = rng.randbytes(50_000)
    async with clients_of(deployment) as clients:
        await clients.dead_letters.send(
            [Letter(None, value, (), yesterday) for value in (b"old", large)]
        )
    assert [letter.value for letter in await deployment.dead_letters()] == [b"old", large[:4096]]


async def has_topic(admin, topic):
    return topic in await admin.list_topics()


async def test_memory_on_a_compressed_backlog_of_large_records(deployment, registry):
    history = registry.history
    value = json.dumps({"state": "SUSPENDED", "padding": "x" * 900_000}).encode()
    worker = await deployment.run()
    at_rest = worker.memory(peak=True)
    worker.process.send_signal(signal.SIGSTOP)
    options = {"bootstrap_servers": history.address, "compression_type": "zstd"}
    async with AIOKafkaProducer(**options) as producer:
        for _ in range(400):
            await producer.send(history.topic, value, partition=0)
    worker.process.send_signal(signal.SIGCONT)
    await deployment.caught_up()
    assert worker.memory(peak=True) - at_rest < 100
