import asyncio
import json

import pytest

from testbed.bucket import Bucket
from testbed.camunda import READER, Camunda
from testbed.deployment import eventually
from testbed.servers.redis import data_node
from testbed.traffic import Traffic
from testbed.trees import FORMS, MESSAGES, Instance, Item, give_start_data, new_id, plain
from tests.helpers import forest, reaches, report

SWEEP = ("sweep", "--grace", "0", "--json", "--yes")


@pytest.fixture
async def running(deployment, registry, rng):
    deployment.use_engine()
    await registry.start(instances := forest(rng, 30))
    return instances


@pytest.fixture
async def leftovers(running, registry, rng):
    """Trees that ended long ago."""
    await registry.start(instances := forest(rng, 30), announce=False)
    await registry.end(instances, announce=False)
    return instances


async def test_an_all_live_registry_has_no_orphans(deployment, running):
    plan = report(await deployment.cli(*SWEEP))
    assert (plan["redis"]["dead"], plan["ceph"]["dead"]) == ({}, {})
    assert (plan["redis"]["unrecognised"], plan["ceph"]["unrecognised"]) == (1, 1)


async def test_every_kind_of_leftover_goes(deployment, registry, rng, running, leftovers):
    bucket, stale = registry.bucket, f"process/{new_id(rng)}/task/gone"
    registry.redis.sadd(FORMS, stale)
    uploads = [f"process/{owner.id}/a b+%41" for owner in (running[0], leftovers[0])]
    for name in uploads:
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=name)
    before = await registry.stored()
    assert (await deployment.cli("sweep", "--grace", "0")).returncode == 1
    plan = report(await deployment.cli(*SWEEP, "--dry-run"))
    assert await registry.stored() == before
    assert len(plan["redis"]["dead"]) == 8
    assert set(plan["ceph"]["dead"]) == {"file", "unfinished_upload"}

    assert report(await deployment.cli(*SWEEP))["outcome"] == "ok"
    assert (await registry.audit()).clean
    assert not registry.redis.sismember(FORMS, stale)
    (upload,) = bucket.client.list_multipart_uploads(Bucket=bucket.name)["Uploads"]
    assert running[0].id in upload["Key"]


async def test_what_a_running_instance_refers_to_stays(deployment, registry, rng, leftovers):
    parent, gone = new_id(rng), new_id(rng)
    held = [f"process/{gone}/task/{task}" for task in "abc"] + [f"process/{gone}/file"]
    variables = {"a": held[0], "b": f"{FORMS}:{held[1]}", "list": json.dumps({"keys": held[2:]})}
    items = [Item("form", f"{FORMS}:{name}", parent) for name in held[:3]] + [
        Item("file", held[3], parent)
    ]
    items += [
        Item("signature", f"{FORMS}:lowcode_{gone}_system_signature_ceph_key_0", parent, parent),
        Item("signature", f"{FORMS}:lowcode_{gone}_{parent}_system_signature_ceph_key", parent),
        Item("not a uuid", f"{FORMS}:process/12/task/a", None),
        Item("not a uuid", f"{FORMS}:lowcode_add-lab_settings", None),
        Item("not a uuid", f"{MESSAGES}:process-definition/a/start-message/template", None),
        Item("file", "process/12/a", None),
    ]
    deleted_root = plain(rng)
    await registry.store(deleted_root.items)
    await registry.start(
        [Instance(parent, deleted_root.id, deleted_root.id, variables=variables, items=items)]
    )
    assert report(await deployment.cli(*SWEEP))["redis"]["unrecognised"] == 4
    audit = await registry.audit()
    assert audit.clean, audit


async def test_data_written_before_its_instance_commits_is_spared(
    deployment, registry, rng, leftovers
):
    starting = give_start_data(rng, plain(rng))
    await registry.store(starting.items)
    await registry.start([ending := plain(rng)])
    worker = await deployment.run(settings={"sweep.grace": "15s"})
    await registry.history.send(b'{"job": "sweep"}', deployment.request_topic)
    await reaches(worker, "store_latency_seconds_count", operation="sweep_list")
    await registry.camunda.start([starting])
    await registry.end([ending])  # listed, but no leftover: its event cleans it
    await registry.store(
        plain(rng).items
    )  # written after the listing, by an instance yet to commit
    await reaches(worker, "sweeps_total", outcome="ok")
    assert (await registry.audit()).clean
    dead = [item for instance in leftovers for item in instance.items]
    files = sum(item.is_object for item in dead)
    assert await worker.metric("sweep_leftovers_total", kind="file") == files
    assert await worker.metric("sweep_leftovers_total", kind="id_set_entry") == len(dead) - files
    assert await worker.metric("sweep_last_success_timestamp_seconds") > 0


@pytest.mark.parametrize(
    "engine", ["empty", "nearly empty", "foreign", "upper case", "no variables"]
)
async def test_a_wrong_engine_deletes_nothing(deployment, registry, rng, running, engine):
    other = Camunda(deployment.servers.postgres.dsn, f"{deployment.name}-other")
    await other.create()
    await other.start(
        {
            "nearly empty": running[:1],
            "foreign": forest(rng, 30),
            "upper case": [Instance(i.id.upper(), i.root.upper()) for i in running],
            "no variables": [Instance(i.id, i.root) for i in running],
        }.get(engine, [])
    )
    result = await deployment.cli(*SWEEP, settings={"engine.dsn": other.reader_dsn})
    assert report(result, 1)["outcome"] == "refused"
    assert "nothing deleted from redis" in result.stderr
    assert (await registry.audit()).clean


async def test_a_history_topic_without_witnesses_is_no_proof_but_force_waives_it(
    deployment, registry, rng
):
    deployment.use_engine()
    assert report(await deployment.cli(*SWEEP))["outcome"] == "ok"  # there is nothing to delete
    await registry.start(instances := forest(rng, 10), announce=False)
    await registry.end(instances[-1:], announce=False)
    assert (
        "shows no running instance" in report(await deployment.cli(*SWEEP), 1)["redis"]["refusal"]
    )
    assert (await registry.audit()).left
    report(await deployment.cli(*SWEEP, "--force", settings={"kafka.bootstrap-servers": None}))
    assert (await registry.audit()).clean


async def test_another_registrys_stores_are_left_alone(
    deployment, registry, rng, leftovers, launcher
):
    foreign_redis, foreign_bucket = (
        data_node(launcher),
        Bucket(deployment.servers.ceph.endpoint, f"{deployment.name}-b"),
    )
    foreign_redis.admin.set(f"{FORMS}:process/{new_id(rng)}/task/a", "")
    foreign_bucket.create()
    foreign_bucket.put(f"process/{new_id(rng)}/file")
    plan = report(
        await deployment.cli(*SWEEP, settings={"redis.url": f"redis://{foreign_redis.address}"}), 1
    )
    assert plan["redis"]["refusal"].startswith("Redis holds 0 of the 30 start keys")
    assert (foreign_redis.admin.dbsize(), plan["ceph"]["refusal"]) == (1, None)
    plan = report(await deployment.cli(*SWEEP, settings={"ceph.bucket": foreign_bucket.name}), 1)
    assert (len(foreign_bucket.versions()), plan["redis"]["refusal"]) == (1, None)
    assert (await registry.audit()).clean


async def test_a_bucket_is_proven_by_ids_that_it_shares_with_redis(deployment, registry, rng):
    deployment.use_engine()
    await registry.start([give_start_data(rng, plain(rng, files=0))])
    await registry.start([dead := plain(rng)], announce=False)
    await registry.end([dead], announce=False)
    assert report(await deployment.cli(*SWEEP))["ceph"]["deleted"] == 2


async def test_force_overrides_neither_a_failed_snapshot_nor_a_permanent_bucket(
    deployment, registry, rng, leftovers
):
    await registry.store([Item("file", f"process/{new_id(rng)}/task/signed", None)])
    files = await registry.bucket.names()
    assert "permanent" in report(await deployment.cli(*SWEEP, "--force"), 1)["ceph"]["refusal"]
    assert await registry.bucket.names() == files

    await registry.write([item for instance in leftovers for item in instance.items])
    before = await registry.stored()
    await registry.camunda.execute(f"REVOKE ALL ON act_ru_variable FROM {READER}")
    result = await deployment.cli(*SWEEP, "--force")
    assert (result.returncode, await registry.stored()) == (1, before)
    assert "permission denied for table act_ru_variable" in result.stderr


async def test_the_sweep_honours_the_delay(deployment, registry, leftovers):
    before = await registry.stored()
    worker = await deployment.run(settings={"sweep.grace": "0", "cleanup.delay": "1h"})
    await registry.history.send(b'{"job": "sweep"}', deployment.request_topic, partition=1)
    await reaches(worker, "store_latency_seconds_count", operation="sweep_index")
    await asyncio.sleep(2)
    assert before <= await registry.stored()
    committed = await registry.history.committed(deployment.group)
    assert committed[deployment.request_topic, 1] == 1  # although the sweep is far from done


async def test_one_replica_fires_and_the_schedule_follows_the_config_file(
    deployment, registry, leftovers
):
    workers = [await deployment.run(settings={"sweep.grace": "0"}) for _ in range(2)]
    await eventually(
        lambda: [worker.logs("partitions assigned")[-1]["count"] for worker in workers] == [3, 3]
    )
    for worker in workers:
        deployment.write_config(
            {"sweep.grace": "0", "sweep.schedule": "*/2 * * * * ?"}, worker.config
        )
    await eventually(lambda: any(len(worker.logs("sweep finished")) >= 3 for worker in workers))
    idle, firing = sorted(workers, key=lambda worker: len(worker.logs("sweep started")))
    assert idle.logs("sweep started") == []
    assert idle.logs("next sweep")[-1]["at"]
    assert (await registry.audit()).clean

    deployment.write_config({"sweep.schedule": "61 * * * *"}, firing.config)
    await eventually(lambda: firing.logs("the edited config file is broken"))
    sweeps = len(firing.logs("sweep started"))
    await eventually(lambda: len(firing.logs("sweep started")) > sweeps)
    assert await firing.metric("config_valid") == 0


@pytest.mark.parametrize("seed", [1, 2])
async def test_sweeps_amid_traffic_lost_events_and_a_restore(deployment, registry, seed):
    deployment.use_engine()
    traffic = Traffic(registry, seed, lost_ends=0.1)
    await traffic.step(60, keep_running=60)
    worker = await deployment.run(settings={"sweep.schedule": "* * * * * ?", "sweep.grace": "5s"})
    backup = list(registry.items)
    for step in range(20):
        await traffic.step(6, keep_running=60)
        if step == 12:
            await registry.write([item for item in backup if not item.is_object])
        assert (await registry.audit()).lost == []
        await asyncio.sleep(0.5)
    await reaches(worker, "sweeps_total", await worker.metric("sweeps_total") + 2, outcome="ok")
    audit = await registry.audit()
    assert audit.clean, audit
