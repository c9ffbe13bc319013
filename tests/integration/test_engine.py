"""With engine.dsn: the check before deleting, start data, and requests."""

import json

import pytest

from testbed.deployment import eventually
from testbed.servers.postgres import Postgres
from testbed.trees import FORMS, Instance, Item, give_start_data, index_set, plain
from tests.helpers import assert_clean, forest, held_back, names_of, start_plain


@pytest.fixture(autouse=True)
def _with_engine(deployment):
    deployment.use_engine()


async def test_an_end_of_something_that_runs_deletes_nothing(deployment, registry, rng):
    restored, root = await start_plain(registry, rng, 2)
    own_form = Item("form", f"{FORMS}:process/detached/task/a", "detached", "detached")
    await registry.start([Instance("detached", root.id, root.id, items=[own_form])])
    await registry.camunda.end([root])
    before = await registry.stored()
    await registry.history.publish(
        (i.id, i.record("EXTERNALLY_TERMINATED")) for i in (restored, root)
    )
    worker = await deployment.run()
    await deployment.caught_up()
    outcomes = {line["process_instance_id"]: line["outcome"] for line in worker.logs("receipt")}
    assert outcomes == {restored.id: "still_running", root.id: "still_running"}
    # The root has ended, so its task forms go. Its child still needs its signature and files.
    task_forms = {name for name in names_of([root]) if "/task/" in name}
    assert before - await registry.stored() - {index_set(root.id)} == task_forms


async def test_start_data_goes_with_its_root_across_a_restart(deployment, registry, rng):
    instances = forest(rng, 60)
    await registry.start(instances)
    first = await deployment.run()
    await deployment.caught_up()
    assert await first.metric("start_keys_total", outcome="recorded") == 60
    await first.stop()
    second = await deployment.run()
    for ending in ([i for i in instances if i.parent], [i for i in instances if not i.parent]):
        await registry.end(ending)
        await assert_clean(deployment, start_data=True)
    assert not any(
        "start data could not be traced" in receipt["left"] for receipt in second.logs("receipt")
    )


async def test_only_a_roots_well_shaped_start_keys_are_recorded(deployment, registry, rng):
    victim = give_start_data(rng, plain(rng))
    task_form = victim.items[0].name.removeprefix(f"{FORMS}:")
    odd = Instance("odd", "odd", variables={"start_form_ceph_key": task_form})
    # Its record wrongly shows no parent; the engine knows better.
    child = Instance("child", victim.id, None, variables=victim.variables)
    await registry.start([victim, odd, child])
    await deployment.run()
    await deployment.caught_up()
    assert registry.redis.exists(index_set("odd"), index_set("child")) == 0
    assert registry.redis.sismember(index_set(victim.id), victim.items[-1].name)


async def test_a_short_processs_receipt_says_that_its_start_data_is_left(deployment, registry, rng):
    await registry.start([short := give_start_data(rng, plain(rng))])
    await registry.end([short])
    worker = await deployment.run()
    await assert_clean(deployment)
    assert worker.logs("receipt")[0]["left"] == ["start data could not be traced"]


async def test_requests_get_the_same_checks_receipts_and_dead_letters(deployment, registry, rng):
    ended, running = await start_plain(registry, rng, 2)
    await registry.store(
        [Item("signature", f"{FORMS}:lowcode_{ended.id}_system_signature_ceph_key_0", ended.id)]
    )
    await registry.end([ended], announce=False)
    worker = await deployment.run()
    for instance in (ended.id, running.id, "*"):
        await registry.history.send(
            json.dumps({"processInstanceId": instance}).encode(), deployment.request_topic
        )
    await eventually(lambda: len(worker.logs("receipt") + worker.logs("record rejected")) == 3)
    await assert_clean(deployment, dead_letters=1)
    outcomes = {
        receipt["process_instance_id"]: receipt["outcome"] for receipt in worker.logs("receipt")
    }
    assert outcomes == {ended.id: "cleaned", running.id: "still_running"}


async def test_requests_are_not_read_without_an_engine(deployment, registry, rng):
    running, ended = await start_plain(registry, rng, 2)
    await registry.history.send(
        json.dumps({"processInstanceId": running.id}).encode(), deployment.request_topic
    )
    await registry.end([ended])
    await deployment.run(settings={"engine.dsn": None})
    await assert_clean(deployment)
    assert {tp.topic for tp in await registry.history.committed(deployment.group)} == {
        registry.history.topic
    }


async def test_a_standby_is_refused(deployment, registry, rng, launcher):
    await registry.end(await start_plain(registry, rng))
    standby = Postgres(launcher, standby_of=deployment.servers.postgres)
    before = await registry.stored()
    worker = deployment.launch(settings={"engine.dsn": registry.camunda.reader_dsn_on(standby.dsn)})
    await held_back(deployment, worker, "this is a standby")
    assert await registry.stored() == before


async def test_row_security_is_refused(deployment, registry, rng):
    (running,) = await start_plain(registry, rng)
    await registry.camunda.execute("ALTER TABLE act_ru_execution ENABLE ROW LEVEL SECURITY")
    result = await deployment.cli("purge", running.id, "--yes")
    assert result.returncode == 1
    assert "row security hides rows" in result.stderr
    assert (await registry.audit()).clean


async def test_a_start_record_with_nul_in_a_field_stops_nothing(deployment, registry, rng):
    odd = [
        Instance("a\0b", "a\0b"),
        Instance("child", "a", parent="a\0b"),
        Instance("root", "root", definition="add\0lab"),
    ]
    await registry.history.publish((None, instance.record("ACTIVE")) for instance in odd)
    await registry.end(await start_plain(registry, rng, 6))
    worker = await deployment.run()
    await deployment.caught_up()
    assert (await registry.audit()).clean
    assert worker.logs("store unavailable") == []
