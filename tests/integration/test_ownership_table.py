"""Each row of the table in docs/what-gets-deleted.md, through the real worker."""

from testbed.trees import FORMS, MESSAGES, Instance, Item, index_set, new_id, plain
from tests.helpers import assert_clean, forest, start_plain


async def test_whole_trees_go_and_running_ones_stay(deployment, registry, rng):
    ending, running = forest(rng, 150), forest(rng, 150)
    await registry.start(ending + running)
    await registry.end([instance for instance in ending + running if instance.parent])
    worker = await deployment.run()
    await assert_clean(deployment)
    await registry.end([instance for instance in ending if not instance.parent])
    await assert_clean(deployment)
    assert sorted(receipt["process_instance_id"] for receipt in worker.logs("receipt")) == sorted(
        registry.ended
    )


async def test_a_root_may_end_before_its_childs_record_arrives(deployment, registry, rng):
    instances = forest(rng, 30)
    await registry.start(instances)
    await registry.end([instance for instance in instances if not instance.parent])
    await deployment.run()
    await deployment.caught_up()
    await registry.end([instance for instance in instances if instance.parent])
    await assert_clean(deployment)


async def test_ids_that_resemble_each_other(deployment, registry, rng):
    instances = [plain(rng, instance_id=name) for name in ("12", "123", "12-x", "x12", "1")]
    await registry.start(instances)
    await registry.end(instances[:1])
    await deployment.run()
    await assert_clean(deployment)


async def test_index_members_and_unindexed_keys(deployment, registry):
    own = [Item("form", f"{FORMS}:any-name-{n}", "7", "7") for n in range(2500)]
    own += [
        Item("form", f"{MESSAGES}:process/7/message", "7"),
        Item("form", f"{FORMS}:lowcode_7_note", "7"),
    ]
    foreign = [
        Item("session", name, None, "7") for name in ("sessions:1", f"{FORMS}-archive:process/7/a")
    ]
    foreign += [Item("form", f"{FORMS}:process/7", None), Item("file", "process/7", None)]
    await registry.start([instance := Instance("7", "7", items=own + foreign)])
    registry.redis.sadd(index_set("7"), FORMS, f"{FORMS}:already-gone")
    not_text = f"{FORMS}:process/7/".encode() + b"\xff"
    registry.redis.set(not_text, "")
    await registry.end([instance])
    worker = await deployment.run()
    await assert_clean(deployment)
    (receipt,) = worker.logs("receipt")
    assert receipt["redis_keys"] == len(own) + 2
    assert "its set lists keys outside the platform's keyspaces" in receipt["left"]


async def test_a_childs_signatures_stay_even_in_its_own_set(deployment, registry):
    signature = Item(
        "signature", f"{FORMS}:lowcode_child_system_signature_ceph_key_0", "root", "child"
    )
    await registry.start(
        [Instance("root", "root"), child := Instance("child", "root", "root", items=[signature])]
    )
    await registry.end([child])
    worker = await deployment.run()
    await assert_clean(deployment)
    assert worker.logs("receipt")[0]["left"] == ["a parent may still need its signatures"]


async def test_start_data_in_a_definition_keys_bogus_set_stays(deployment, registry, rng):
    names = [
        f"{FORMS}:lowcode_update_{rest}start_form_{new_id(rng)}" for rest in ("", "school_data_")
    ]
    impostor = Instance(
        "update", "update", items=[Item("start data", name, None, "update") for name in names]
    )
    await registry.start([impostor])
    await registry.end([impostor])
    await deployment.run()
    await assert_clean(deployment)


async def test_users_patterns_are_text_and_not_globs(deployment, registry):
    goes = [Item("custom", name, "12") for name in ("r[ab]:12:x", f"{FORMS}:reports/12/a")]
    goes += [Item("file", name, "12") for name in ("reports/12/a/b", "scans/12.pdf")]
    stays = [
        Item("custom", name, None) for name in ("ra:12:x", "r[ab]:123:x", f"{FORMS}:reports/12")
    ]
    stays += [Item("file", name, None) for name in ("reports/123/a", "scans/12.pdf.bak")]
    await registry.start([instance := Instance("12", "12", items=goes + stays)])
    await registry.end([instance])
    registry.redis.execute_command("ACL", "SETUSER", "wide", "on", ">wide", "~*", "+@all")
    await deployment.run(
        settings={
            "cleanup.key-patterns": ["r[ab]:{id}:*", FORMS + ":reports/{id}/*"],
            "cleanup.object-patterns": "reports/{id}/*, scans/{id}.pdf",
            "redis.username": "wide",
            "redis.password": "wide",
        }
    )
    await assert_clean(deployment)


async def test_a_backlog_shares_its_scans_and_requests(deployment, registry, rng, s3_proxy):
    instances = await start_plain(registry, rng, 600, files=1)
    await registry.end(instances[:500])
    registry.redis.config_resetstat()
    await deployment.run()
    await deployment.caught_up()
    stats = registry.redis.info("commandstats")
    await assert_clean(deployment)
    assert stats["cmdstat_scan"]["calls"] < 50
    assert s3_proxy.count("versions") < 100
    assert s3_proxy.count("delete") < 50
