"""doctor, inspect, purge and dlq."""

import asyncio
import json
import os
import pty
import signal

import pytest

from testbed.deployment import COMMAND
from testbed.trees import FORMS, Instance, Item, give_start_data, plain
from tests.helpers import allow, assert_discreet, forest, mutual_tls, reaches, report, start_plain


def findings(result, exit_code, status):
    return " | ".join(
        check["detail"]
        for check in report(result, exit_code)["checks"]
        if check["status"] == status
    )


async def on_a_terminal(deployment, arguments, answer):
    """Run a command until it asks, answer with text or a signal, and return its exit code and output."""
    ours, theirs = pty.openpty()
    argv = [*COMMAND, "--config", deployment.write_config(), *arguments]
    process = await asyncio.create_subprocess_exec(*argv, stdin=theirs, stdout=-1, stderr=-2)
    output = await process.stdout.readuntil(b"[y/N] ")
    if isinstance(answer, bytes):
        os.write(ours, answer)
    else:
        process.send_signal(answer)
    output += (await process.communicate())[0]
    os.close(ours)
    os.close(theirs)
    return process.returncode, output.decode()


async def test_doctor_passes_a_sound_registry_and_changes_nothing(deployment, registry, rng):
    deployment.use_engine()
    await registry.start(forest(rng, 5))
    await registry.store([Item("key", f"{FORMS}:notes/personal-data-canary", None)])
    before = await registry.stored()
    result = await deployment.cli("doctor", "--json")
    assert "match Kafka and Redis" in findings(result, 0, "ok")
    assert f"{FORMS}:notes/{{uuid}}" in findings(result, 0, "warn")
    assert await registry.stored() == before
    async with registry.history.admin() as admin:
        assert deployment.dead_letter_topic not in await admin.list_topics()


async def test_doctor_reports_what_would_defeat_cleanup(deployment, registry, rng, locking_bucket):
    deployment.use_engine()
    await registry.announce(forest(rng, 5))
    registry.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    try:
        warnings = findings(await deployment.cli("doctor", "--json"), 0, "warn")
    finally:
        registry.redis.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
    for cause in ("object lock", "allkeys-lru", "the engine knows 0 of"):
        assert cause in warnings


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


async def test_inspect_shows_names_and_sizes_but_no_values(deployment, registry, rng):
    deployment.use_engine()
    await registry.start([running := give_start_data(rng, plain(rng)), ended := plain(rng)])
    await registry.end([ended], announce=False)
    shared = f"{FORMS}:lowcode_{ended.id}_system_signature_ceph_key_\x1b[2J"
    await registry.store([Item("signature", shared, None)])
    result = await deployment.cli("inspect", running.id.upper(), ended.id, "gone", "--json")
    first, second, third = report(result)["instances"]
    assert (first["running"], second["running"], third["running"], third["items"]) == (
        True,
        False,
        False,
        [],
    )
    assert {item.name for item in running.items} < {item["name"] for item in first["items"]}
    assert all(item["bytes"] > 0 and item["kept_because"] for item in first["items"])
    assert [item["name"] for item in second["items"] if item["kept_because"]] == [shared]
    assert "start forms" in third["cannot_trace"][0]
    table = (await deployment.cli("inspect", ended.id)).stdout
    assert_discreet(table)
    assert "ceph_key_\\x1b[2J" in table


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


async def test_purge_without_an_engine_needs_force_and_asks_first(deployment, registry, rng):
    (instance,) = await start_plain(registry, rng)
    refused = await deployment.cli("purge", instance.id, "--yes")
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    for answer, ending in (
        (b"\n", (1, "nothing was changed")),
        (signal.SIGINT, (130, "command again.")),
    ):
        code, output = await on_a_terminal(deployment, ["purge", instance.id, "--force"], answer)
        assert output.startswith("Would delete 5 keys and 2 objects of 1 instances.")
        assert (code, output.strip()[-len(ending[1]) :]) == ending
    assert (await registry.audit()).clean
    await registry.end([instance], announce=False)
    assert (await on_a_terminal(deployment, ["purge", instance.id, "--force"], b"y\n"))[0] == 0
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
