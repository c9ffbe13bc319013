"""One timed run of each contender on a workload, with its outcome checked."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import rivals
from benchmarks.cpu import CpuClock
from benchmarks.report import Figures
from benchmarks.workload import Workload
from testbed.deployment import eventually
from testbed.servers.redis import ADMIN_PASSWORD
from testbed.trees import index_set
from worker.rules.chunks import chunks


async def worker(workload: Workload) -> Figures:
    ending = await workload.reset()
    workers = [await workload.deployment.run() for _ in range(workload.shape.replicas)]
    await eventually(lambda: len(workers[0].logs("partitions assigned")) >= len(workers))
    drain = await workload.release(ending)

    async def all_confirmed() -> bool:
        cleaned = [await one.metric("records_total", outcome="cleaned") for one in workers]
        return sum(cleaned) >= len(ending)

    await eventually(all_confirmed, timeout=600)
    figures = {
        "rate": len(ending) / drain.seconds,
        "seconds": drain.seconds,
        "confirmed": time.monotonic() - drain.started,
        "MiB": max(one.memory(peak=True) for one in workers),
    }
    for replica in workers:
        await replica.stop()
    await workload.check()
    return figures | drain.cpu


async def rival(kind: type[rivals.Ordinary], sample: int | None, workload: Workload) -> Figures:
    ending = await workload.reset(sample)
    finds_all = kind is rivals.ScanPerEvent
    arguments = (kind.__name__, workload.deployment.write_config(), ADMIN_PASSWORD)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", rivals.__name__, *arguments, stdout=subprocess.PIPE
    )
    try:
        assert process.stdout
        await process.stdout.readuntil(b"joined")
        drain = await workload.release(ending, unindexed=finds_all)
    finally:
        process.kill()
        await process.wait()
    await workload.check(lambda name: not finds_all and "system_signature" in name)
    return {"rate": len(ending) / drain.seconds, "seconds": drain.seconds} | drain.cpu


async def s5cmd(workload: Workload) -> Figures:
    """The Ceph half only. It is fastest with many prefixes to a command."""
    ending = await workload.reset()
    settings = workload.deployment.settings
    prefixes = (f"s3://{settings['ceph.bucket']}/process/{instance.id}/*" for instance in ending)
    script = "".join(f"rm {' '.join(chunk)}\n" for chunk in chunks(prefixes, 500))
    environment = os.environ | {
        "AWS_ACCESS_KEY_ID": settings["ceph.access-key"],
        "AWS_SECRET_ACCESS_KEY": settings["ceph.secret-key"],
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    program = Path(sys.executable).with_name("s5cmd")
    started = time.monotonic()
    process = await asyncio.create_subprocess_exec(
        *(program, "--endpoint-url", settings["ceph.http-endpoint"], "--numworkers", "4", "run"),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,  # it complains of each empty prefix
        env=environment,
    )
    await process.communicate(script.encode())
    seconds = time.monotonic() - started
    await workload.check(lambda name: not name.startswith("process/"))
    return {"rate": len(ending) / seconds, "seconds": seconds}


async def floor(workload: Workload) -> Figures:
    """Exact names known in advance: nothing but UNLINK and DeleteObjects, side by side."""
    ending = await workload.reset()
    deployment = workload.deployment
    items = [item for instance in ending for item in instance.items]
    keys = [item.name for item in items if not item.is_object] + [index_set(i.id) for i in ending]
    batches = chunks(sorted(item.name for item in items if item.is_object), 250)

    def unlink() -> None:
        for chunk in chunks(keys):
            deployment.registry.redis.unlink(*chunk)

    async with rivals.s3_client(deployment.settings) as s3:

        async def delete() -> None:
            for batch in batches:
                objects = {"Objects": [{"Key": name} for name in batch], "Quiet": True}
                await s3.delete_objects(Bucket=deployment.settings["ceph.bucket"], Delete=objects)

        clock = CpuClock()
        own_before = time.process_time()
        started = time.monotonic()
        await asyncio.gather(asyncio.to_thread(unlink), *(delete() for _ in range(8)))
        seconds = time.monotonic() - started
        cpu = clock.read() | {"own CPU s": time.process_time() - own_before}
    await workload.check(lambda name: name.startswith("entry of"))
    return {"rate": len(ending) / seconds, "seconds": seconds} | cpu
