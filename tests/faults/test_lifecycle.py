"""Kills, signals, rebalances, and the sidecar's way with fatal errors."""

import asyncio
import signal
from dataclasses import replace

import pytest

from testbed.deployment import eventually
from testbed.traffic import Traffic
from tests.helpers import assert_clean, reaches, start_plain
from worker.timeouts import Timeouts


async def test_kill_9_at_random_moments(deployment, registry, rng):
    deployment.timeouts = replace(deployment.timeouts, kafka_session=2)
    traffic = Traffic(registry, seed=1)
    for round_number in range(4):
        await traffic.step(150, keep_running=100)
        worker = deployment.launch()
        await reaches(
            worker,
            ("keys_deleted_total", "objects_deleted_total")[round_number % 2],
            0.5 * round_number,
        )
        await asyncio.sleep(rng.uniform(0, 0.3))
        await worker.stop(signal.SIGKILL)
        assert (await registry.audit()).lost == []
    await deployment.run()
    await assert_clean(deployment)


async def test_sigterm_in_start_up_and_back_off(deployment, daemons):
    for daemon in daemons.values():
        daemon.freeze()
    starting = deployment.launch()
    await eventually(lambda: starting.logs("starting"))
    assert await starting.stop() == 0

    backing_off = deployment.launch()
    await eventually(backing_off.obstacles)
    assert await backing_off.stop() == 0


async def test_sigterm_mid_delete_commits_what_is_finished(deployment, registry, rng):
    worker = await deployment.run()
    instances = await start_plain(registry, rng, 300)
    await registry.end(instances)
    await reaches(worker, "keys_deleted_total")
    assert await worker.stop() == 0
    successor = await deployment.run()
    await assert_clean(deployment)
    receipts = worker.logs("receipt") + successor.logs("receipt")
    assert sorted(receipt["process_instance_id"] for receipt in receipts) == sorted(registry.ended)


@pytest.mark.parametrize("fault", ["freeze", "kill"])
async def test_sigterm_mid_delete_with_every_server_gone(deployment, registry, rng, daemons, fault):
    instances = await start_plain(registry, rng, 20)
    quick = deployment.timeouts
    if fault == "freeze":  # the slowest way to stop, so it has the real deadlines
        deployment.timeouts = Timeouts(kafka_session=quick.kafka_session)
    worker = await deployment.run()
    deployment.timeouts = quick
    await deployment.caught_up()
    getattr(daemons["ceph"], fault)()
    await registry.history.send(b"unreadable")
    await registry.end(instances[:10])
    await reaches(worker, "keys_deleted_total")
    for daemon in daemons.values():
        getattr(daemon, fault)()
    assert await worker.stop(timeout=20) == 0

    for daemon in daemons.values():
        await asyncio.to_thread(daemon.recover)
    await deployment.run()
    await deployment.caught_up()
    audit = await registry.audit()
    assert audit.clean, audit
    assert {letter.value for letter in await deployment.dead_letters()} == {b"unreadable"}


async def test_replicas_join_and_leave_under_load(deployment, registry):
    traffic = Traffic(registry, seed=2)
    workers = [await deployment.run()]

    async def load():
        while not done.is_set():
            await traffic.step(10, keep_running=30)
            await asyncio.sleep(0.1)

    done = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(load())
        for _ in range(2):
            workers += [await deployment.run(), await deployment.run()]
            assert await workers.pop(0).stop() == 0
        done.set()
    await assert_clean(deployment)


async def test_a_rebalance_while_a_store_hangs(deployment, registry, rng, daemons):
    instances = await start_plain(registry, rng, 30)
    first = await deployment.run()
    await deployment.caught_up()
    committed = await registry.history.committed(deployment.group)

    async def members():
        async with registry.history.admin() as admin:
            (reply,) = await admin.describe_consumer_groups([deployment.group])
        return {member[0] for member in reply.groups[0][5]}

    before = await members()
    daemons["redis"].freeze()
    await registry.end(instances)
    await reaches(first, "in_flight_records", 30)
    second = deployment.launch()
    await eventually(
        lambda: second.logs("partitions assigned") and first.logs("partitions assigned")[1:]
    )
    assert before < await members()  # an evicted member would have come back under a new id
    assert await registry.history.committed(deployment.group) == committed
    assert first.logs("receipt") == []

    daemons["redis"].thaw()
    await assert_clean(deployment)
    # One without an offset is of work that the journal took up meanwhile.
    receipts = first.logs("receipt") + second.logs("receipt")
    assert sum("offset" in receipt for receipt in receipts) == 30


async def test_a_sidecar_stays_up_on_a_fatal_error_and_takes_the_fix(deployment, registry, rng):
    await registry.end(await start_plain(registry, rng))
    sidecar = deployment.launch("--sidecar", settings={"ceph.buckett": "misspelt"})
    await reaches(sidecar, "fatal_error")
    assert "did you mean ceph.bucket?" in await sidecar.obstacles()
    deployment.write_config(file=sidecar.config)
    await assert_clean(deployment)
    assert await sidecar.stop() == 0


async def test_a_sidecar_leaves_sweeps_to_others(deployment, registry):
    deployment.use_engine()
    sidecar = await deployment.run("--sidecar", settings={"sweep.schedule": "* * * * * ?"})
    await registry.history.send(b'{"job": "sweep"}', deployment.request_topic)
    await reaches(sidecar, "dead_letters_total", reason="request_refused")
    assert sidecar.logs("sweep started") == []
