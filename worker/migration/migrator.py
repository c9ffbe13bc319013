"""Reads the old bucket in bounded batches, and copies what is still needed."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from worker.migration import writer
from worker.migration.documents import hash_for, key_for
from worker.migration.writer import Form
from worker.rules.names import START_KINDS, Kind, Ownership
from worker.stores.objects import deleting
from worker.stores.redis.master import RedisMaster
from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry
from worker.sweep.inventory import Progress
from worker.sweep.liveness import Liveness, Verdict
from worker.sweep.spool import Spool

LARGEST_OBJECT = 32 * 2**20
_BATCH_BYTES = 16 * 2**20
_CONCURRENT_READS = 16
_EXAMPLES = 20


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, outcome: str, entry: Entry) -> None:
        self.counts[outcome] += 1
        if len(self.examples[outcome]) < _EXAMPLES:
            self.examples[outcome].append(entry.key)


@dataclass
class Migrator:
    source: S3
    redis: RedisMaster
    ownership: Ownership
    liveness: Liveness | None
    delete_batch_size: int
    tally: Tally = field(default_factory=Tally)
    needed: Spool[Entry] = field(default_factory=Spool)
    dead: Spool[Entry] = field(default_factory=Spool)
    start_keys_held: int = 0

    async def survey(self, progress: Progress) -> None:
        """Sort the bucket's objects by name alone."""
        async for page in self.source.pages(""):
            needed, dead = [], []
            for entry in (entry for entry in page if entry.current):
                if not (key := key_for(entry.key, self.ownership)):
                    self.tally.add("unrecognised", entry)
                elif self.liveness and self.is_dead(entry, self.liveness):
                    self.tally.add("dead", entry)
                    dead.append(entry)
                elif entry.size > LARGEST_OBJECT:
                    self.tally.add("too_large", entry)
                else:
                    needed.append(entry)
                    self.start_keys_held += bool(self.liveness and key in self.liveness.start_keys)
            self.needed.add(needed)
            self.dead.add(dead)
            progress("Listing the old bucket", len(page))

    def is_dead(self, entry: Entry, liveness: Liveness) -> bool:
        key = key_for(entry.key, self.ownership)
        return (
            key is not None and liveness.judge(key, self.ownership.keys.claim(key)) is Verdict.DEAD
        )

    async def copy(self, progress: Progress, *, delete_after: bool) -> None:
        async for forms in self._read(self.needed, progress, "Copying"):
            try:
                await self.redis.call("migrate", partial(writer.write_absent, forms=forms))
            finally:
                self.tally.counts["copied"] += sum(form.written for form in forms)
            self.tally.counts["already_in_redis"] += sum(not form.written for form in forms)
            if delete_after:
                same = set(
                    await self.redis.durably(
                        "migrate_verify", partial(writer.verified, forms=forms)
                    )
                )
                for form in forms:
                    if form not in same:
                        self.tally.add("differs_in_redis", form.entry)
                await self._delete([form.entry for form in same], "deleted")

    async def delete_dead(self, liveness: Liveness, progress: Progress) -> None:
        """Those that a later snapshot also shows as dead, and that really are forms or messages."""
        async for forms in self._read(self.dead, progress, "Deleting dead objects"):
            await self._delete(
                [form.entry for form in forms if self.is_dead(form.entry, liveness)], "dead_deleted"
            )

    async def _read(
        self, spool: Spool[Entry], progress: Progress, step: str
    ) -> AsyncIterator[list[Form]]:
        for waiting in spool.pages():
            while before := len(waiting):
                yield await self._read_some(waiting)
                progress(step, before - len(waiting))

    async def _read_some(self, waiting: list[Entry]) -> list[Form]:
        forms: list[Form] = []
        budget = _BATCH_BYTES

        async def work() -> None:
            nonlocal budget
            while waiting and budget > 0:
                entry = waiting.pop()
                budget -= entry.size
                key, content = key_for(entry.key, self.ownership), await self.source.read(entry)
                if key and isinstance(content, bytes) and (fields := hash_for(key, content)):
                    forms.append(Form(entry, key, fields, self._index_of(key)))
                else:
                    self.tally.add("unreadable", entry)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(_CONCURRENT_READS):
                tasks.create_task(work())
        return forms

    def _index_of(self, key: str) -> str | None:
        """The instance whose end must take this key."""
        kind, owner = self.ownership.keys.claim(key)
        roots = self.liveness.snapshot.roots if self.liveness else {}
        if kind in START_KINDS:
            holder = self.liveness and self.liveness.start_keys.get(key)
            return roots.get(holder or "")
        return roots.get(owner, owner) if kind is Kind.BATCH_SIGNATURE else owner or None

    async def _delete(self, entries: Sequence[Entry], outcome: str) -> None:
        def report(entry: Entry, refusal: str | None) -> None:
            self.tally.add("not_deletable" if refusal else outcome, entry)

        async with deleting(self.source, self.delete_batch_size, report) as deleter:
            await deleter.add(entries)
