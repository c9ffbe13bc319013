"""`migrate`: move forms and messages from the old bucket into Redis."""

import asyncio
import re

from worker.commands.runtime import connected
from worker.errors import BadUsage, Problem, Refusal
from worker.invocation import Invocation
from worker.migration.migrator import LARGEST_OBJECT, Migrator
from worker.settings.values import BUCKET_NAME
from worker.sweep.liveness import Liveness
from worker.sweep.planner import protect_indexed
from worker.sweep.proof import ask_engine, doubt_about_start_keys
from worker.terminal import Terminal
from worker.wiring import Clients

_OUTCOMES = {
    "to_copy": "needed, and to be copied unless Redis has them",
    "copied": "copied",
    "already_in_redis": "already in Redis, and left as they are there",
    "deleted": "verified in Redis, and deleted from the bucket",
    "differs_in_redis": "different in Redis, so kept in the bucket",
    "dead": "of no running instance, so not copied",
    "dead_deleted": "of no running instance, and deleted",
    "unrecognised": "not named like a form or a message; kept",
    "unreadable": "not a form's or a message's JSON; kept",
    "too_large": f"over {LARGEST_OBJECT // 2**20} MiB; kept",
    "not_deletable": "refused deletion",
}
_FAILURES = ("unreadable", "too_large", "not_deletable")


async def migrate(
    invocation: Invocation,
    terminal: Terminal,
    bucket: str,
    grace: float | None,
    *,
    delete_after: bool,
    delete_dead: bool,
    force: bool,
) -> int:
    if not re.fullmatch(BUCKET_NAME, bucket):
        raise BadUsage("--from-bucket: a bucket name has letters, digits, . _ and - only")
    blocks = ["redis", "ceph.http-endpoint", "ceph.access-key", "ceph.secret-key"]
    blocks += ["engine", *([] if force else ["kafka"])] if delete_dead else []
    async with connected(invocation, *blocks) as clients:
        terminal.require_consent()
        liveness = await _liveness(clients, check_current=False) if clients.engine else None
        migrator = Migrator(
            clients.bucket(bucket),
            clients.redis,
            clients.ownership,
            liveness,
            clients.settings.ceph.delete_batch_size,
        )
        counts = migrator.tally.counts
        with terminal.progress() as progress:
            await migrator.survey(progress)
        counts["to_copy"] = len(migrator.needed)
        try:
            if not terminal.dry_run:
                if terminal.will_ask:
                    _show(terminal, migrator)
                deletions = {"the copied objects": delete_after, "the dead ones": delete_dead}
                terminal.confirm(
                    ", and delete ".join(["Copy to Redis", *filter(deletions.get, deletions)]) + "?"
                )
                del counts["to_copy"]
                with terminal.progress() as progress:
                    await migrator.copy(progress, delete_after=delete_after)
                if delete_dead and migrator.dead:
                    await _delete_dead(clients, terminal, migrator, grace, force=force)
        finally:
            _show(terminal, migrator)
            examples = {
                outcome: migrator.tally.examples[outcome]
                for outcome in (*_FAILURES, "unrecognised", "differs_in_redis", "dead")
                if counts[outcome]
            }
            terminal.result({"dry_run": terminal.dry_run, "counts": +counts, "examples": examples})
    if failed := sum(counts[outcome] for outcome in _FAILURES):
        raise Problem(f"{failed:,} objects could not be moved, and are still in the bucket")
    return 0


async def _delete_dead(
    clients: Clients, terminal: Terminal, migrator: Migrator, grace: float | None, *, force: bool
) -> None:
    """On the sweep's terms: a wait after the listing, a new snapshot, and proof."""
    grace = clients.settings.sweep.grace if grace is None else grace
    assert migrator.liveness
    foreign = doubt_about_start_keys(
        "the old bucket", migrator.start_keys_held, len(migrator.liveness.start_keys)
    )
    if foreign and not force:
        raise Refusal(
            f"no dead object was deleted: {foreign}. If the engine is right, --force waives the proof"
        )
    with terminal.progress() as progress:
        progress(f"Waiting {grace:g} s for instances that are starting", 0)
        await asyncio.sleep(grace)
        await migrator.delete_dead(await _liveness(clients, check_current=not force), progress)


async def _liveness(clients: Clients, *, check_current: bool) -> Liveness:
    assert clients.engine
    liveness, stale = await ask_engine(
        clients.engine, clients.ownership, clients.kafka if check_current else None, clients.retrier
    )
    if stale:
        raise Refusal(
            f"no dead object was deleted: {stale}. If the engine is right, --force waives the proof"
        )
    await protect_indexed(clients.redis, clients.ownership, liveness)
    return liveness


def _show(terminal: Terminal, migrator: Migrator) -> None:
    counts, examples = migrator.tally.counts, migrator.tally.examples
    rows = [
        (counts[name], text, next(iter(examples[name]), ""))
        for name, text in _OUTCOMES.items()
        if counts[name]
    ]
    terminal.table(("Objects", "Outcome", "Such as"), rows or [(0, "the bucket is empty", "")])
