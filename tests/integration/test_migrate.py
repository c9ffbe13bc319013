import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest

from testbed.bucket import Bucket
from testbed.deployment import COMMAND, eventually
from testbed.servers.jars import SPRING_DATA_REDIS, jars
from testbed.servers.redis import ADMIN_PASSWORD, PLATFORM_ACL, data_node
from testbed.trees import FORMS, MESSAGES, Instance, index_set, new_id
from tests.helpers import assert_clean, forest, report
from worker.stores.redis.hashes import Form, write_absent
from worker.settings.model import Tls
from worker.stores.redis.node import Node

DATA = (
    '{"sum": 0.10000000000000000001, "big":1e400,"id":12345678901234567890123, "name":"Ї\\u0456"}'
)
FORM = f'{{"data":{DATA},"x-access-token":"token","signature":"signed"}}'.encode()


@pytest.fixture
def redis(deployment, launcher):
    deployment.use_redis(node := data_node(launcher, acl=PLATFORM_ACL))
    return node


@pytest.fixture
def old(deployment, redis):
    bucket = Bucket(deployment.servers.ceph.endpoint, f"{deployment.name}-old")
    bucket.create()
    return bucket


async def migrate(deployment, *flags, exit_code=0):
    arguments = ("migrate", "--from-bucket", f"{deployment.name}-old", "--yes", "--json", *flags)
    return report(await deployment.cli(*arguments), exit_code)["counts"]


async def put_forms(old, instances):
    names = [
        item.name.partition(":")[2]
        for instance in instances
        for item in instance.items
        if not item.is_object
    ]
    await old.upload(names, b'{"data":{}}')
    return set(names)


async def test_fields_sets_and_what_is_kept(deployment, redis, old, rng):
    message = f"process-definition/a/start-message/{new_id(rng)}"
    kept = {
        "process/7/task/newer": FORM,
        "process/7/task/broken": b'{"data":',
        "process/7/task/extra": b'{"data":{},"unknown":1}',
        "process/7/task/latin": b'{"data":{"a":"\xff"}}',
        "process/7/uploaded-file": FORM,
        "notes": FORM,
    }
    for name, body in (kept | {"process/7/task/a": FORM, message: b'{"data":null}'}).items():
        old.put(name, body)
    redis.admin.hset(f"{FORMS}:process/7/task/newer", "data", "{}")
    assert await migrate(deployment, "--dry-run") == {"to_copy": 6, "unrecognised": 2}
    assert redis.admin.dbsize() == 1

    counts = await migrate(deployment, "--delete-after", exit_code=1)
    assert counts == {
        "copied": 2,
        "deleted": 2,
        "already_in_redis": 1,
        "differs_in_redis": 1,
        "unreadable": 3,
        "unrecognised": 2,
    }
    assert old.versions() == sorted(kept)
    assert redis.admin.hgetall(f"{FORMS}:process/7/task/newer") == {"data": "{}"}
    assert redis.admin.hget(f"{FORMS}:process/7/task/a", "data") == DATA
    assert redis.admin.hgetall(f"{MESSAGES}:{message}") == {
        "_class": "com.epam.digital.data.platform.storage.message.model.MessagePayloadRedis",
        "id": message,
        "data": "null",
    }
    assert redis.admin.smembers(MESSAGES) == {message}
    assert redis.admin.smembers(index_set("7")) == {
        f"{FORMS}:process/7/task/{task}" for task in ("a", "newer")
    }
    assert redis.admin.dbsize() == 6


async def test_a_key_written_between_the_check_and_the_write_wins(redis):
    key = f"{FORMS}:process/7/task/a"

    class Racing(Node):
        async def info(self, *section):
            redis.admin.hset(key, "data", "newer")
            return await super().info(*section)

    node = Racing("127.0.0.1", redis.port, Tls(), 30, password=ADMIN_PASSWORD)
    form = Form(key, 0, {"data": "older", "signature": "older"}, None)
    await write_absent(node, [form])
    await node.close()
    assert (form.written, redis.admin.hgetall(key)) == (False, {"data": "newer"})
    assert set(redis.admin.keys()) == {key, FORMS}


async def test_it_stops_at_the_memory_limit_and_survives_an_interrupt(deployment, redis, old):
    await old.upload(
        (f"process/{n}/task/a" for n in range(2200)),
        json.dumps({"data": {"a": "x" * 3000}}).encode(),
    )
    limit = redis.admin.info()["used_memory"] + 4_000_000
    redis.admin.config_set("maxmemory", limit)
    assert 0 < (await migrate(deployment, "--delete-after", exit_code=1))["copied"] < 2200
    assert redis.admin.info()["used_memory"] <= 0.8 * limit

    redis.admin.config_set("maxmemory", 0)
    copied = redis.admin.scard(FORMS)
    arguments = [
        "--config",
        deployment.write_config(),
        "migrate",
        "--from-bucket",
        old.name,
        "--yes",
        "--delete-after",
    ]
    process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, stdout=-1, stderr=-1)
    await eventually(lambda: redis.admin.scard(FORMS) > copied)
    process.send_signal(signal.SIGINT)
    assert (await process.communicate())[
        1
    ] == b"Interrupted. It is safe to run the command again.\n"
    await migrate(deployment, "--delete-after")
    assert (old.versions(), redis.admin.scard(FORMS), redis.admin.dbsize()) == (
        [],
        2200,
        2 * 2200 + 1,
    )


async def test_with_an_engine_only_live_data_moves_and_is_later_cleaned(
    deployment, registry, redis, old, rng
):
    deployment.use_engine()
    running, ended = forest(rng, 20), forest(rng, 20)
    live, dead = await put_forms(old, running), await put_forms(old, ended)
    assert (await migrate(deployment, "--delete-dead", "--grace", "0", exit_code=1))["dead"] == len(
        live | dead
    )
    assert await old.names() == live | dead  # an empty engine proves nothing

    await registry.camunda.start(running)
    await registry.announce(running)
    assert await migrate(deployment) == {"copied": len(live), "dead": len(dead)}
    assert (await migrate(deployment, "--delete-dead", "--grace", "0"))["dead_deleted"] == len(dead)
    assert await old.names() == live

    await registry.end(running)
    await deployment.run()
    await deployment.caught_up()
    assert redis.admin.keys() == []


async def test_spring_data_redis_reads_what_migrate_writes_and_the_worker_cleans_what_it_writes(
    deployment, registry, redis, old, tmp_path
):
    class_path = f"{jars(SPRING_DATA_REDIS)}/*:{tmp_path}"

    async def java(*argv):
        return await asyncio.to_thread(subprocess.check_output, argv, encoding="utf-8")

    async def spring(*arguments):
        main = "com.epam.digital.data.platform.storage.form.model.SpringForms"
        return await java(
            "java",
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
            "-cp",
            class_path,
            main,
            str(redis.port),
            ADMIN_PASSWORD,
            *arguments,
        )

    await java(
        "javac",
        "-cp",
        class_path,
        "-d",
        tmp_path,
        Path(__file__).parent / "java" / "SpringForms.java",
    )
    old.put("process/7/task/a", FORM)
    await migrate(deployment)
    assert f"FORM\tprocess/7/task/a\t{DATA}\ttoken\tsigned\n" in await spring("read")

    await spring("write", "8")
    classes = {
        redis.admin.hget(f"{FORMS}:process/{name}", "_class")
        for name in ("7/task/a", "8/task/indexed")
    }
    assert len(classes) == 1
    await registry.end([Instance("7", "7"), Instance("8", "8")])
    await deployment.run()
    await assert_clean(deployment)
    assert redis.admin.keys() == []
