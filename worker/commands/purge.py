"""`purge`: clean the given instances now."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from worker.cleanup.job import Job
from worker.commands.id_file import LARGEST_FILE, parse_id, read_ids
from worker.commands.runtime import connected
from worker.errors import BadUsage, Problem, Refusal
from worker.invocation import Invocation
from worker.rules.chunks import chunks
from worker.rules.events import End
from worker.rules.ids import InstanceId
from worker.stores.bucket_check import refuse_permanent_bucket
from worker.terminal import Terminal
from worker.wiring import Clients


async def purge(
    invocation: Invocation,
    terminal: Terminal,
    given: Sequence[str],
    file: Path | None,
    *,
    force: bool,
) -> int:
    ids = [parse_id(text, f"argument {number}") for number, text in enumerate(given, 1)]
    ids = list(dict.fromkeys(ids + (read_ids(_content(file)) if file else [])))
    if not ids:
        raise BadUsage("no ids: give them as arguments, or with --from FILE")
    async with connected(invocation, "redis", "ceph") as clients:
        if not clients.engine and not force:
            raise Refusal(
                "without engine.dsn nothing shows that these instances have ended, and an exported list is "
                "usually of running ones: set engine.dsn, or add --force"
            )
        terminal.require_consent()
        await refuse_permanent_bucket(clients.s3, clients.ownership)
        if not terminal.yes or terminal.dry_run:
            jobs = await _clean(clients, terminal, ids, dry_run=True)
        if not terminal.dry_run:
            terminal.confirm("Delete this data?")
            jobs = await _clean(clients, terminal, ids, dry_run=False)
    outcomes = Counter(job.outcome for job in jobs)
    if terminal.as_json:
        terminal.result({"dry_run": terminal.dry_run, "instances": [_receipt(job) for job in jobs]})
    if outcomes["dead_lettered"]:
        raise Problem(f"{outcomes['dead_lettered']:,} of the instances could not be cleaned")
    if outcomes["still_running"]:
        raise Refusal(
            f"{outcomes['still_running']:,} of the instances still run, and were left alone"
        )
    return 0


def _content(file: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            return stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise BadUsage(f"cannot read {file}: {error.strerror}") from None


async def _clean(
    clients: Clients, terminal: Terminal, ids: list[InstanceId], *, dry_run: bool
) -> list[Job]:
    # Dated back, because an operator who purges means now, whatever `cleanup.delay` is.
    ended_at = time.time() - clients.settings.cleanup.delay
    jobs = [Job(End(instance, ended_at), dry_run=dry_run) for instance in ids]
    async with clients.cleaner(dry_run=dry_run) as cleaner:
        with terminal.progress() as progress:
            step = f"{'Planning' if dry_run else 'Purging'} {len(ids):,} instances"
            progress(step, 0)

            async def settle(settled: list[Job]) -> None:
                progress(step, len(settled))

            # In id order, so that each batch is one range of the bucket.
            for chunk in chunks(
                sorted(jobs, key=lambda job: job.end.id), clients.settings.cleanup.max_in_flight
            ):
                await cleaner.clean(chunk, settle)
    _show(terminal, jobs, dry_run=dry_run)
    return jobs


def _show(terminal: Terminal, jobs: list[Job], *, dry_run: bool) -> None:
    ended = [job for job in jobs if not job.running]
    keys, objects = sum(job.keys for job in ended), sum(job.objects for job in ended)
    verb = "Would delete" if dry_run else "Deleted"
    terminal.say(f"{verb} {keys:,} keys and {objects:,} objects of {len(ended):,} instances.")
    left: dict[str, list[str]] = {}
    for job in jobs:
        for reason in (*job.left(), *(job.fault[:1] if job.fault else ())):
            left.setdefault(reason, []).append(job.end.id)
    terminal.table(
        ("Left, because", "Instances", "Such as"),
        ((why, len(ids), ids[0]) for why, ids in left.items()),
    )


def _receipt(job: Job) -> dict[str, Any]:
    receipt = job.receipt()
    del receipt["state"], receipt["seconds_since_end"]  # only a history record tells these
    return receipt | ({"outcome": "failed"} if job.fault else {})
