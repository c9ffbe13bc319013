"""Erases instances' Redis keys: the indexed ones at once, and the rest in a shared scan."""

import itertools
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import partial

from worker.cleanup.job import Fault, Job
from worker.rules.chunks import chunks
from worker.rules.events import Lineage
from worker.rules.names import START_KINDS, Ownership, index_set, why_kept
from worker.stores.redis import keys
from worker.stores.redis.master import RedisMaster, fields
from worker.stores.redis.node import Node
from worker.telemetry.metrics import Metrics

_PASS_OVERHEAD = 0.004
"""Redis CPU seconds charged for the checks around a pass, which keeps passes apart on a tiny Redis."""


class KeyEraser:
    def __init__(
        self, redis: RedisMaster, ownership: Ownership, metrics: Metrics, *, dry_run: bool
    ) -> None:
        self._redis, self._ownership, self._metrics, self._dry_run = (
            redis,
            ownership,
            metrics,
            dry_run,
        )

    async def erase_indexed(self, jobs: Sequence[Job]) -> None:
        """Only a head start: `erase_all` finds whatever this misses, or loses to a failover."""
        for chunk in chunks([] if self._dry_run else jobs):
            named = {str(job.end.id): {index_set(job.end.id)} for job in chunk}
            await self._redis.call("erase_indexed", partial(self._erase, jobs=chunk, named=named))

    async def erase_all(self, jobs: Sequence[Job]) -> float:
        """One whole pass over Redis, confirmed on its replicas. Returns the CPU seconds that Redis spent."""

        async def one_pass(node: Node) -> float:
            before = await _scan_seconds(node)
            named = await find_named(node, self._ownership, {job.end.id for job in jobs})
            spent = await _scan_seconds(node) - before
            for chunk in chunks(job for job in jobs if job.end.id in named):
                await self._erase(node, chunk, named)
            return max(spent, 0) + _PASS_OVERHEAD

        return await self._redis.durably("scan_pass", one_pass)

    async def _erase(self, node: Node, jobs: list[Job], named: Mapping[str, set[str]]) -> None:
        indexed = [job for job in jobs if index_set(job.end.id) in named[job.end.id]]
        members = dict(
            zip(
                indexed,
                await keys.index_members(node, [job.end.id for job in indexed]),
                strict=True,
            )
        )
        doomed = [self._choose(job, named[job.end.id], members.get(job, [])) for job in jobs]
        emptied = [job for job in indexed if members[job]]
        if self._dry_run:
            planned = [(job, key) for job, names in zip(jobs, doomed, strict=True) for key in names]
            await _plan(node, planned + [(job, index_set(job.end.id)) for job in emptied])
            return
        self._credit(jobs, await keys.delete_keys(node, doomed))
        # The set goes last, and in a round trip of its own: it is the only trace of start data.
        self._credit(emptied, await keys.delete_index_sets(node, [job.end.id for job in emptied]))

    def _choose(self, job: Job, named: set[str], members: list[str] | None) -> list[str]:
        instance, is_root = job.end.id, job.end.lineage is Lineage.ROOT
        if members is None:
            job.fault = Fault("the key named as its index set is not a set")
        doomed = []
        for key in named.union(members or ()) - {index_set(instance)}:
            claim = self._ownership.keys.claim(key)
            if reason := why_kept(key, claim, instance, is_root=is_root):
                job.keep(reason)
            else:
                doomed.append(key)
                job.start_data_traced |= claim.kind in START_KINDS
        return doomed

    def _credit(self, jobs: list[Job], counts: list[int]) -> None:
        for job, count in zip(jobs, counts, strict=True):
            job.keys += count
        self._metrics.keys_deleted.inc(sum(counts))


async def find_named(
    node: Node, ownership: Ownership, instances: Container[str]
) -> dict[str, set[str]]:
    """The keys that are named after each instance, from one pass."""
    named: dict[str, set[str]] = defaultdict(set)
    async for page in node.pages("SCAN", match=ownership.scan_glob):
        for owner, key in ownership.keys.owned_by(instances, page):
            named[owner].add(key)
    return named


async def _plan(node: Node, planned: list[tuple[Job, str]]) -> None:
    exists = await keys.count_existing(node, [[key] for _, key in planned])
    for job, key in itertools.compress(planned, exists):
        job.keys += 1
        job.plan(key)


async def _scan_seconds(node: Node) -> float:
    """By Redis's own clock, which network delay and a busy worker do not inflate."""
    stats = await node.info("commandstats")
    return int(fields(stats.get("cmdstat_scan", "usec=0"))["usec"]) / 1e6
