"""The worker against real Camunda, which alone says what is live."""

import asyncio
import json

import pytest

from testbed.deployment import eventually
from testbed.engine.cases import CASES
from testbed.engine.storage import KINDS
from tests.helpers import reaches, report

pytestmark = pytest.mark.xdist_group("engine")  # so that one JVM serves them all


async def sweep_without_end(deployment, worker):
    """Keep the worker's own sweep going, so that processes move between its steps."""
    while True:
        finished = await worker.metric("sweeps_total")
        await deployment.registry.history.send(b'{"job": "sweep"}', deployment.request_topic)
        await reaches(worker, "sweeps_total", finished + 1)


async def sweep_now(deployment, *options):
    """No grace is needed, as no process is starting."""
    await deployment.caught_up()
    report(await deployment.cli("sweep", "--grace", "0", "--yes", "--json", *options))


async def play_all_cases(deployment, bpms):
    """Each round takes every case one step on, and then lets the worker do all that it will."""
    cases = {name: case(bpms) for name, case in CASES.items()}
    while cases:
        reached = {}
        for name, steps in list(cases.items()):
            reached[name] = await anext(steps, "ended")
            if reached[name] == "ended":
                del cases[name]
            assert (await bpms.audit()).lost == [], f"{name}: {reached[name]}"
        await sweep_now(deployment)
        assert (await bpms.audit()).lost == [], reached


async def test_real_processes_lose_nothing_and_leave_nothing(deployment, bpms):
    # These run to the end. They also warm the JVM up, so that no later start outlasts the grace.
    await bpms.advance(await bpms.start("add-lab"), 2)
    await bpms.advance(await bpms.start("submit-act", {"hand_over": "payload"}))
    survivors = await bpms.running()

    deployment.use_engine()
    worker = await deployment.run(settings={"sweep.grace": "3s"})
    sweeps = asyncio.create_task(sweep_without_end(deployment, worker))
    try:
        await play_all_cases(deployment, bpms)
        await reaches(worker, "sweeps_total", 2, outcome="ok")
        assert not sweeps.done()
    finally:
        sweeps.cancel()
    assert await bpms.running() == survivors
    assert {datum.kind for datum in bpms.storage.data.values()} == set(KINDS)

    async def all_gone():
        audit = await bpms.audit()
        print(audit.lost, audit.left)  # shown when the test fails
        return audit.clean

    await eventually(all_gone)
    assert {line["outcome"] for line in worker.logs("sweep finished")} == {"ok"}
    assert await deployment.dead_letters() == []

    # What a start signed before it was rolled back has no evidence, so it takes a reviewed plan.
    await bpms.start("quick_lookup", from_system=True, roll_back=True)
    await sweep_now(deployment)
    left = (await bpms.audit()).left
    assert sum(name.endswith("_system_signature_ceph_key") for name in left) == 4  # with entries
    plan = deployment.folder / "plan.jsonl"
    await sweep_now(deployment, "--plan-out", str(plan))
    listed = [json.loads(line)["name"] for line in plan.read_text().splitlines()[1:]]
    assert set(listed) <= set(left)
    report(await deployment.cli("sweep", "--apply", str(plan), "--yes", "--json"))
    assert (await bpms.audit()).clean

    # The survivors still find all their data.
    for instance in survivors:
        await bpms.finish(instance.root)
    await eventually(all_gone)
