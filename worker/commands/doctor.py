"""`doctor`: checks connections, permissions and whatever would defeat cleanup. It changes no user data."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Literal, NamedTuple

from worker.commands.runtime import connected
from worker.errors import Problem, first_leaf
from worker.invocation import Invocation
from worker.kafka.topics import check_may_create, check_may_write, visible_topics
from worker.rules.ids import UUID
from worker.rules.names import FILES, FORMS, KEYSPACES, Kind, in_keyspaces
from worker.stores.bucket_check import refuse_permanent_bucket
from worker.stores.redis.node import Node
from worker.sweep.proof import ask_engine, doubt_about_redis
from worker.terminal import Terminal
from worker.wiring import Clients

_SAMPLE_PAGES = 20


class Finding(NamedTuple):
    status: Literal["ok", "warn", "fail"]
    detail: str


Findings = AsyncIterator[Finding]


async def doctor(invocation: Invocation, terminal: Terminal) -> int:
    deadline = invocation.timeouts.doctor
    async with connected(invocation, "kafka", "redis", "ceph", retry_timeout=0) as clients:
        checks = {"kafka": _kafka, "redis": _redis, "ceph": _ceph, "engine": _engine}
        found: dict[str, list[Finding]] = {name: [] for name in checks}
        tasks = {
            name: asyncio.create_task(_collect(check, clients, found[name]))
            for name, check in checks.items()
        }
        await asyncio.wait(tasks.values(), timeout=deadline)
        for name, task in tasks.items():
            if task.cancel():
                found[name].append(
                    Finding(
                        "fail",
                        f"no answer within {deadline:g} s: check the address and the network",
                    )
                )
            else:
                task.result()
    rows = [(name, *finding) for name, findings in found.items() for finding in findings]
    healthy = all(status != "fail" for _, status, _ in rows)
    terminal.table(("Check", "Result", "Detail"), rows)
    terminal.result(
        {
            "ok": healthy,
            "checks": [dict(zip(("check", "status", "detail"), row, strict=True)) for row in rows],
        }
    )
    return 0 if healthy else 1


async def _collect(
    check: Callable[[Clients], Findings], clients: Clients, findings: list[Finding]
) -> None:
    try:
        async for finding in check(clients):
            findings.append(finding)
    except Exception as error:
        if not isinstance(problem := first_leaf(error), Problem):
            raise
        findings.append(Finding("fail", clients.telemetry.scrub(str(problem))))


async def _kafka(clients: Clients) -> Findings:
    kafka = clients.settings.kafka
    topics = await visible_topics(clients.kafka)
    partitions = topics[kafka.topic].partitions
    async with clients.kafka.consumer(group_id=kafka.group_id, fetch_max_wait_ms=50) as consumer:
        consumer.assign(partitions)  # reads as the group would, without joining it
        await consumer.committed(partitions[0])
        await consumer.getmany(timeout_ms=500, max_records=1)
    yield Finding(
        "ok",
        f"{kafka.topic} has {len(partitions)} partitions, and group {kafka.group_id} may read it",
    )
    for name in (kafka.dead_letter_topic, *([kafka.request_topic] if clients.engine else [])):
        if name not in topics:
            await check_may_create(clients.kafka, name)
        yield Finding("ok", f"{name} exists" if name in topics else f"{name} will be created")
    if kafka.dead_letter_topic in topics:
        await check_may_write(clients.kafka, topics[kafka.dead_letter_topic].partitions[0])
        async with clients.dead_letters.pending() as pending:
            advice = ": see `dlq list`" if pending.count else ""
            yield Finding(
                "warn" if pending.count else "ok",
                f"{pending.count:,} dead letters are pending{advice}",
            )


async def _redis(clients: Clients) -> Findings:
    info = await clients.redis.probe()
    yield Finding(
        "ok", f"Redis {info['redis_version']} is the master of {info['connected_slaves']} replicas"
    )
    for weakness in await clients.redis.weaknesses():
        yield Finding("warn", clients.telemetry.scrub(weakness))
    await clients.redis.call("doctor", _try_commands)
    yield Finding("ok", "this user may scan, read index sets and delete in both keyspaces")
    if clients.engine and not await clients.redis.call("doctor", _may_add):
        yield Finding("warn", "this user may not SADD, so start data waits for the sweep")
    if int(info["maxmemory"]) and (policy := info["maxmemory_policy"]).startswith("allkeys"):
        yield Finding(
            "warn", f"maxmemory-policy {policy} can evict live forms and index sets: use noeviction"
        )
    names = await clients.redis.call("doctor", _sample)
    if not names:
        yield Finding(
            "warn",
            "no key in the platform's keyspaces was seen: check that this is the registry's Redis",
        )
    strange = [
        name for name in names if clients.ownership.keys.claim(name).kind is Kind.UNRECOGNISED
    ]
    if strange:
        yield _unrecognised(strange, len(names), "cleanup.key-patterns")


async def _try_commands(node: Node) -> None:
    for keyspace in KEYSPACES:
        nothing = f"{keyspace}:_bpm_cleanup_probe"
        await node.pipeline(
            [("SSCAN", nothing, "0"), ("EXISTS", nothing), ("SISMEMBER", keyspace, nothing)]
        )
        await node.pipeline([("UNLINK", nothing), ("SREM", keyspace, nothing)])


async def _may_add(node: Node) -> bool:
    probe = f"{FORMS}:_bpm_cleanup_probe"
    added, _ = await node.pipeline([("SADD", probe, "probe"), ("UNLINK", probe)], ("NOPERM", "OOM"))
    return added is not None


async def _sample(node: Node) -> list[str]:
    names, pages = [], 0
    async for page in node.pages("SCAN", match="bpm-*"):
        names += [name for name in page if in_keyspaces(name)]
        if (pages := pages + 1) == _SAMPLE_PAGES:
            break
    return names


async def _ceph(clients: Clients) -> Findings:
    s3, ownership = clients.s3, clients.ownership
    await refuse_permanent_bucket(s3, ownership)
    yield Finding("ok", f"bucket {s3.bucket} can be listed, and does not look permanent")
    for folder in {pattern.head.partition("/")[0] for pattern in ownership.object_patterns}:
        await s3.probe_delete(folder)
    yield Finding("ok", "this user may delete object versions")
    if clients.engine:
        await anext(s3.unfinished_uploads(FILES.head))
    names = [entry.key for entry in (await s3.page("")).entries]
    if strange := [
        name for name in names if ownership.objects.claim(name).kind is Kind.UNRECOGNISED
    ]:
        yield _unrecognised(strange, len(names), "cleanup.object-patterns")
    if await s3.has_object_lock():
        yield Finding(
            "warn", "object lock is on: instances with locked files will become dead letters"
        )


async def _engine(clients: Clients) -> Findings:
    if not clients.engine:
        yield Finding(
            "warn",
            "no engine.dsn, so no start data and no sweep: keep the platform's form cleaner on",
        )
        return
    await clients.engine.running([])
    yield Finding("ok", "the database is a primary, and its executions can be read")
    liveness, stale = await ask_engine(
        clients.engine, clients.ownership, clients.kafka, clients.retrier
    )
    doubts = list(filter(None, (stale, await doubt_about_redis(clients.redis, liveness))))
    for doubt in doubts:
        yield Finding(
            "warn", f"the engine may not match the stores, and a sweep would refuse: {doubt}"
        )
    if not doubts:
        yield Finding(
            "ok", f"its {len(liveness.snapshot.roots):,} running instances match Kafka and Redis"
        )


def _unrecognised(names: list[str], sampled: int, setting: str) -> Finding:
    shapes = ", ".join(shape for shape, _ in Counter(map(_shape, names)).most_common(3))
    share = f"{len(names):,} of {sampled:,} sampled names"
    return Finding(
        "warn", f"{share} have no known shape and will stay, such as {shapes}: see {setting}"
    )


def _shape(name: str) -> str:
    """An author's own name may hold personal data, so past the first word only its form is shown."""
    keyspace = name.partition(":")[0] + ":" if in_keyspaces(name) else ""
    first, rest = re.split("(?=[^A-Za-z-]|$)", name.removeprefix(keyspace), maxsplit=1)
    return (
        keyspace
        + first
        + re.sub(rf"({UUID})|[^/:_]+", lambda word: "{uuid}" if word[1] else "*", rest)
    )
