"""`dlq`: list, replay and dismiss dead letters."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from worker.cleanup.cleaner import Cleaner
from worker.cleanup.job import Job
from worker.commands.runtime import connected
from worker.errors import Problem
from worker.invocation import Invocation
from worker.kafka.dead_letters import Pending
from worker.kafka.letters import Letter
from worker.rules.events import End, Start, SweepRequest, read_history, read_request
from worker.rules.rejections import CleanupFailed, Rejection, RequestRefused, UnreadableRecord
from worker.settings import Settings
from worker.stores.bucket_check import refuse_permanent_bucket
from worker.terminal import Terminal, duration
from worker.wiring import Clients

_AGES = (
    ("under 1h", 3600),
    ("1h to 1d", 86400),
    ("1d to 7d", 7 * 86400),
    ("over 7d", float("inf")),
)


@dataclass(frozen=True)
class Filter:
    reasons: tuple[str, ...]
    ids: tuple[str, ...]
    older_than: float | None

    def selects(self, letter: Letter, settings: Settings) -> bool:
        return (
            (not self.reasons or letter.reason in self.reasons)
            and (not self.ids or _instance(letter, settings) in self.ids)
            and (self.older_than is None or _age(letter) >= self.older_than)
        )


async def list_letters(invocation: Invocation, terminal: Terminal, wanted: Filter) -> int:
    async with connected(invocation, "kafka") as clients, clients.dead_letters.pending() as pending:
        letters = await _survey(clients, pending, wanted, terminal)
    terminal.result({"pending": pending.count, "groups": _groups(letters), "letters": letters})
    return 0


async def settle_letters(
    invocation: Invocation, terminal: Terminal, wanted: Filter, *, replay: bool
) -> int:
    """Letters that stay are copied to the end of the topic, and then all that was read is removed."""
    outcomes: Counter[str] = Counter()
    blocks = ("kafka", "redis", "ceph") if replay else ("kafka",)
    async with connected(invocation, *blocks) as clients, clients.dead_letters.pending() as pending:
        terminal.require_consent()
        selected = len(await _survey(clients, pending, wanted, terminal))
        if selected and not terminal.dry_run:
            terminal.confirm("Handle these again?" if replay else "Discard these for good?")
            if replay:
                await refuse_permanent_bucket(clients.s3, clients.ownership)
            await clients.dead_letters.remove_before(
                pending.starts
            )  # removes nothing, but shows that we may
            await _settle(clients, pending, wanted, terminal, outcomes, replay=replay)
            await clients.dead_letters.remove_before(pending.ends)
            terminal.say(
                ", ".join(
                    f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in outcomes.items()
                )
                + "."
            )
    terminal.result({"dry_run": terminal.dry_run, "selected": selected, **outcomes})
    if outcomes["failed_again"]:
        raise Problem(
            f"{outcomes['failed_again']:,} failed again and stay pending: see `dlq list` and `dlq dismiss`"
        )
    return 0


async def _survey(
    clients: Clients, pending: Pending, wanted: Filter, terminal: Terminal
) -> list[dict[str, object]]:
    settings = clients.settings
    letters: list[dict[str, object]] = [
        {
            "reason": letter.reason,
            "error": letter.message,
            "age_seconds": round(_age(letter)),
            "process_instance_id": _instance(letter, settings),
            **{name: getattr(letter.original, name) for name in ("topic", "partition", "offset")},
        }
        async for batch in pending.read()
        for letter in batch
        if wanted.selects(letter, settings)
    ]
    headers = ("Reason", "Age", "Letters", "Oldest", "Error of the oldest")
    terminal.table(headers, (group.values() for group in _groups(letters)))
    hidden = pending.count - len(letters)
    terminal.say(
        f"{len(letters):,} pending"
        + (f", and {hidden:,} more outside the filter." if hidden else ".")
    )
    return letters


def _groups(letters: list[dict[str, Any]]) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str], dict[str, Any]] = {}
    for letter in sorted(letters, key=lambda letter: (letter["reason"], -letter["age_seconds"])):
        reason, seconds = letter["reason"], letter["age_seconds"]
        age = next(label for label, limit in _AGES if seconds < limit)
        first = {
            "reason": reason,
            "age": age,
            "letters": 0,
            "oldest": duration(seconds),
            "error": letter["error"],
        }
        groups.setdefault((reason, age), first)["letters"] += 1
    return list(groups.values())


async def _settle(
    clients: Clients,
    pending: Pending,
    wanted: Filter,
    terminal: Terminal,
    outcomes: Counter[str],
    *,
    replay: bool,
) -> None:
    async with clients.cleaner(dry_run=False) as cleaner:
        with terminal.progress() as progress:
            async for batch in pending.read():
                selected = {
                    n: letter
                    for n, letter in enumerate(batch)
                    if wanted.selects(letter, clients.settings)
                }
                failed = await _replay(clients, cleaner, selected) if replay else {}
                # In their old order, so that the first letter in the topic stays the oldest.
                staying = [
                    failed.get(n, letter)
                    for n, letter in enumerate(batch)
                    if n in failed or n not in selected
                ]
                await clients.dead_letters.send(staying)
                outcomes["replayed" if replay else "dismissed"] += len(selected) - len(failed)
                outcomes.update(failed_again=len(failed), skipped=len(batch) - len(selected))
                progress("Dead letters", len(batch))


async def _replay(
    clients: Clients, cleaner: Cleaner, letters: dict[int, Letter]
) -> dict[int, Letter]:
    """Returns those that failed again, each with its new failure."""
    jobs, failed = {}, {}
    for number, letter in letters.items():
        try:
            event = _read(letter, clients.settings)
            if isinstance(event, SweepRequest):
                raise RequestRefused(
                    "a sweep request is not replayed: run `bpm-cleanup sweep`, and dismiss it"
                )
            if isinstance(event, End):
                if event.state is None and not clients.engine:
                    raise RequestRefused(
                        "a request is no evidence of an end, and there is no engine.dsn to ask"
                    )
                jobs[number] = Job(event, letter.original)
        except Rejection as rejection:
            failed[number] = letter.failed(rejection)

    async def log_receipts(settled: list[Job]) -> None:
        for job in settled:
            clients.telemetry.log.info("receipt", **job.receipt())

    await cleaner.clean(list(jobs.values()), log_receipts)
    return failed | {
        n: letters[n].failed(CleanupFailed(job.fault.cause)) for n, job in jobs.items() if job.fault
    }


def _read(letter: Letter, settings: Settings) -> End | Start | SweepRequest | None:
    original = letter.original
    if original.topic == settings.kafka.topic:
        return read_history(original, settings.cleanup.states)
    if original.topic == settings.kafka.request_topic:
        return read_request(original)
    raise UnreadableRecord("it came from neither kafka.topic nor kafka.request-topic")


def _instance(letter: Letter, settings: Settings) -> str | None:
    with suppress(Rejection):
        if isinstance(event := _read(letter, settings), End):
            return event.id
    return None


def _age(letter: Letter) -> float:
    return time.time() - letter.timestamp / 1000
