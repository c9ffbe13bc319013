"""doctor, purge and dlq."""

import json
import signal

import pytest

from testbed.trees import FORMS, Instance, Item, plain
from tests.helpers import (
    allow,
    at_the_prompt,
    becomes_clean,
    command,
    ended_unseen,
    findings,
    forest,
    mutual_tls,
    reaches,
    report,
    start_plain,
    with_start_data,
)


async def test_doctor_passes_a_sound_registry_and_changes_nothing(deployment, registry, rng):
    deployment.use_engine()
    await registry.start(forest(rng, 5))
    await registry.store([Item("key", f"{FORMS}:notes/personal-data-canary", None)])
    before = await registry.stored()
    result = await deployment.cli("doctor", "--json")
    assert "it matches Kafka" in findings(result, 0, "ok")
    assert f"{FORMS}:notes/{{uuid}}" in findings(result, 0, "warn")
    assert await registry.stored() == before
    async with registry.history.admin() as admin:
        assert deployment.dead_letter_topic not in await admin.list_topics()


async def test_doctor_reports_what_would_defeat_cleanup(deployment, registry, rng, locking_bucket):
    deployment.use_engine()
    await registry.start([with_start_data(rng), damaged := with_start_data(rng)])
    registry.redis.unlink(damaged.items[-1].name)
    registry.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        result = await deployment.cli("doctor", "--json")
    finally:
        registry.redis.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
    for cause in ("object lock", "allkeys-lru", "missing for 1 of 2 running instances"):
        assert cause in findings(result, 0, "warn")
    assert damaged.id in result.stdout


async def test_doctor_names_missing_permissions(deployment, registry):
    history, user = registry.history, deployment.name
    await history.send(b"", deployment.dead_letter_topic)
    for resource in (
        ("topic", history.topic),
        ("group", deployment.group),
        ("topic", deployment.dead_letter_topic),
    ):
        await allow(history, user, *resource, "Read")
    registry.redis.execute_command(
        "ACL", "SETUSER", "reader", "on", ">reader", "~*", "+@read", "+info"
    )
    registry.bucket.put("lowcode_evidence")
    settings = mutual_tls(deployment, user) | {
        "redis.username": "reader",
        "redis.password": "reader",
    }
    failures = findings(await deployment.cli("doctor", "--json", settings=settings), 1, "fail")
    for cause in (
        f"may not write to {deployment.dead_letter_topic}",
        "'unlink'",
        "permanent bucket",
    ):
        assert cause in failures


async def test_purge_goes_through_the_engine_check(deployment, registry, rng):
    deployment.use_engine()
    running, *ended = await start_plain(registry, rng, 4)
    await registry.end(ended, announce=False)
    csv = "\ufeffname;proc_inst_id_\r\n" + "".join(
        f'a;"{i.id.upper()}"\r\n\r\n' for i in (running, *ended)
    )
    before = await registry.stored()
    for arguments, stdin, code in [
        (("--yes",), csv + "a;*", 2),
        ((), csv, 1),
        (("--dry-run", "--yes"), csv, 1),
    ]:
        assert (
            await deployment.cli("purge", "--from", "-", *arguments, stdin=stdin)
        ).returncode == code
        assert await registry.stored() == before
    result = await deployment.cli("purge", "--from", "-", "--yes", "--force", "--json", stdin=csv)
    assert [receipt["outcome"] for receipt in report(result, 1)["instances"]] == [
        "still_running"
    ] + ["cleaned"] * 3
    assert (await registry.audit()).clean


async def test_purge_of_a_root_takes_its_whole_ended_tree(deployment, registry, rng):
    deployment.use_engine()
    instances = await ended_unseen(registry, forest(rng, 10))
    roots = [instance.id for instance in instances if not instance.parent]
    purged = await command(deployment, "purge", *roots, "--yes")
    assert {one["process_instance_id"] for one in purged["instances"]} == registry.ended
    await becomes_clean(registry, start_data=False)


async def test_purge_without_an_engine_needs_force_and_asks_first(deployment, registry, rng):
    (instance,) = await start_plain(registry, rng)
    refused = await deployment.cli("purge", instance.id, "--yes")
    assert (refused.returncode, "set engine.dsn" in refused.stderr) == (1, True)
    for reply, code, ending in (
        ("", 1, "nothing was changed"),
        (signal.SIGINT, 130, "command again."),
    ):
        async with at_the_prompt(deployment, "purge", instance.id, "--force") as answer:
            result = await answer(reply)
        assert result.stdout.startswith("Would delete 5 keys and 2 objects of 1 instance")
        assert (result.returncode, result.stderr.strip().endswith(ending)) == (code, True)
    assert (await registry.audit()).clean
    await registry.end([instance], announce=False)
    async with at_the_prompt(deployment, "purge", instance.id, "--force") as answer:
        assert (await answer("y")).returncode == 0
    assert (await registry.audit()).clean


@pytest.fixture
async def letters(deployment, registry, rng, locking_bucket):
    """An unreadable record, a root with a locked file, and a child with one."""
    root, child = plain(rng), plain(rng)
    await registry.start([Instance("parent", "parent"), root, child])
    child.parent = "parent"
    for instance in (root, child):
        locking_bucket.hold(instance.items[-1].name)
    await registry.history.send(b"personal-data-canary", headers=[("trace", b"\xff")])
    deployment.settings["cleanup.attempts"] = "1"
    worker = await deployment.run()
    await deployment.caught_up()
    await registry.end([root, child])
    await deployment.caught_up()
    await worker.stop()
    return root, child


async def test_dead_letters_are_listed_replayed_and_dismissed(
    deployment, registry, locking_bucket, letters
):
    async def dlq(*arguments, exit_code=0):
        return report(await deployment.cli("dlq", *arguments, "--json"), exit_code)

    root, child = letters
    groups = (await dlq("list"))["groups"]
    assert [(g["reason"], g["age"], g["letters"]) for g in groups] == [
        ("cleanup_failed", "under 1h", 2),
        ("unreadable_record", "under 1h", 1),
    ]
    stored = [
        (letter.key, letter.value, letter.timestamp, letter.headers)
        for letter in await deployment.dead_letters()
    ]
    assert (await dlq("replay", "--dry-run"))["selected"] == 3
    assert (await dlq("replay", "--yes", exit_code=1))["failed_again"] == 3
    assert [
        (x.key, x.value, x.timestamp, x.headers) for x in await deployment.dead_letters()
    ] == stored

    for instance, needed_by in ((root, root.id), (child, "parent")):
        locking_bucket.hold(instance.items[-1].name, "OFF")
        await registry.store(
            [Item("batch", f"{FORMS}:lowcode_{instance.id}_system_signature_ceph_key_0", needed_by)]
        )
    assert (await dlq("replay", "--yes", "--id", child.id))["skipped"] == 2
    assert (await dlq("replay", "--yes", "--reason", "cleanup_failed"))["replayed"] == 1
    assert (await registry.audit()).clean
    assert await registry.history.lag(deployment.group) == 0

    worker = await deployment.run()
    await reaches(worker, "dead_letters_pending")
    assert await worker.metric("dead_letter_expiry_timestamp_seconds") == pytest.approx(
        stored[0][2] / 1000 + 30 * 86400, abs=1
    )
    assert (await dlq("dismiss", "--yes", "--older-than", "1d"))["selected"] == 0
    assert (await dlq("dismiss", "--yes"))["dismissed"] == 1
    assert (await dlq("list"))["pending"] == 0


async def test_a_replayed_request_needs_the_engine(deployment, registry, rng):
    (running,) = await start_plain(registry, rng)
    origin = [("kafka_dlt-original-topic", deployment.request_topic.encode())]
    request = json.dumps({"processInstanceId": running.id}).encode()
    assert report(await deployment.cli("dlq", "list", "--json"))["pending"] == 0
    await registry.history.send(request, deployment.dead_letter_topic, headers=origin)
    assert report(await deployment.cli("dlq", "replay", "--yes", "--json"), 1)["failed_again"] == 1
    assert (await registry.audit()).clean
