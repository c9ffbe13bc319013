"""The operators' long commands, timed from the outside, start-up included."""

import asyncio
import json
import subprocess
import time
from contextlib import suppress
from functools import partial

from benchmarks.report import Figures, medians, show
from benchmarks.workload import Shape, Workload, seeded
from testbed.bucket import Bucket
from testbed.deployment import COMMAND, Deployment, deployed, memory_of
from testbed.servers import Servers
from testbed.servers.redis import ADMIN_PASSWORD
from testbed.trees import FORMS, index_set

_FORM = json.dumps(
    {"data": {"text": "x" * 1000}, "x-access-token": "t" * 800, "signature": "s"}
).encode()


async def sweep_and_purge(servers: Servers, runs: int) -> None:
    # Half of the instances have ended. Each has five keys, or six with start data; one in four has files.
    for half in (9100, 91_000):
        shape = Shape(half, half, lambda number: 2 if number % 40 < 11 else 0, engine=True)
        async with seeded(servers, shape) as workload:
            registry = workload.deployment.registry
            await registry.announce(workload.running[:5000])
            size = f"{registry.redis.dbsize():,} keys and {registry.bucket.count():,} objects"
            plan = partial(_timed, workload.deployment, "sweep", "--grace", "0", "--dry-run")
            show(f"sweep plan, {size}", (await medians(runs, {"plan": plan}))["plan"])
            registry.ended = {instance.id for instance in workload.ended}
            show(
                "sweep with its deletes",
                await _timed(workload.deployment, "sweep", "--grace", "0", "--yes"),
            )
            await workload.check()
    async with seeded(servers, Shape(100_000, 40_000, engine=True)) as workload:
        show(
            "purge of 100,000 ids",
            (await medians(runs, {"purge": partial(_purge, workload)}))["purge"],
        )


async def migrate(servers: Servers, runs: int) -> None:
    async with deployed(servers) as deployment:
        old = Bucket(servers.ceph.endpoint, f"{deployment.name}-old")
        old.create()
        deployment.settings |= {"redis.username": "default", "redis.password": ADMIN_PASSWORD}
        for count in (5000, 50_000):
            await old.upload((f"process/{n}/task/a" for n in range(old.count(), count)), _FORM)
            entrants = {
                "ours": partial(_migrate, deployment, old, count),
                "one at a time": partial(asyncio.to_thread, _copy_one_at_a_time, deployment, old),
            }
            ours, plain = (await medians(runs, entrants)).values()
            show(f"migrate {count:,} forms", ours | {"ours is times": ours["rate"] / plain["rate"]})


async def _timed(deployment: Deployment, *arguments: str) -> Figures:
    argv = (*COMMAND, "--config", str(deployment.write_config()), *arguments)
    started, memory = time.monotonic(), 0.0
    process = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.DEVNULL)
    while process.returncode is None:
        with suppress(OSError):  # it has just exited
            memory = max(memory, memory_of(process.pid, peak=True))
        await asyncio.sleep(0.02)
    if process.returncode:
        raise AssertionError(f"{arguments[0]} exited with {process.returncode}")
    return {"seconds": time.monotonic() - started, "MiB": memory}


async def _purge(workload: Workload) -> Figures:
    ending, file = await workload.reset(), workload.deployment.folder / "ids"
    file.write_text("\n".join(instance.id for instance in ending))
    figures = await _timed(workload.deployment, "purge", "--from", str(file), "--yes")
    await workload.check()
    return figures | {"rate": len(ending) / figures["seconds"]}


async def _migrate(deployment: Deployment, old: Bucket, count: int) -> Figures:
    deployment.registry.redis.flushall()
    figures = await _timed(deployment, "migrate", "--from-bucket", old.name, "--yes")
    if deployment.registry.redis.scard(FORMS) != count:
        raise AssertionError("migrate missed some forms")
    return figures | {"rate": count / figures["seconds"]}


def _copy_one_at_a_time(deployment: Deployment, old: Bucket, sample: int = 5000) -> Figures:
    redis = deployment.registry.redis
    redis.flushall()
    started = time.monotonic()
    pages = old.client.get_paginator("list_objects_v2").paginate(
        Bucket=old.name, PaginationConfig={"MaxItems": sample}
    )
    for name in pages.search("Contents[].Key"):
        form, key = (
            json.load(old.client.get_object(Bucket=old.name, Key=name)["Body"]),
            f"{FORMS}:{name}",
        )
        if not redis.exists(key):
            fields = {
                "id": name,
                "data": json.dumps(form["data"]),
                "accessToken": form["x-access-token"],
            }
            writes = redis.pipeline(transaction=False).hset(key, mapping=fields).sadd(FORMS, name)
            writes.sadd(index_set(name.split("/")[1]), key).execute()
    return {"rate": redis.scard(FORMS) / (time.monotonic() - started)}
