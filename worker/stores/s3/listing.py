"""Lists many prefixes cheaply: as ranges where they lie close together, otherwise one by one."""

import asyncio
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Collection, Sequence

from worker.rules.ids import InstanceId
from worker.rules.patterns import Pattern
from worker.stores.s3.bucket import S3, START
from worker.stores.s3.pages import Entry, Marker

Sink = Callable[[list[Entry]], Awaitable[None]]

_KEYS_PER_REQUEST = 60
"""One more request costs as much as this many more keys in a page."""
_TRIAL_PAGE = 200
_FULL_PAGE = 1000
_FEWEST_FOR_A_RANGE = 8
_FIRST_STRIDE = 128
"""After a page of mostly other names, this many prefixes are listed one by one. It doubles."""
_RANGES = 4
_PREFIXES_PER_RANGE = 1000
_CONCURRENT_PREFIXES = 16


async def list_instances(
    s3: S3, pattern: Pattern, instances: Collection[InstanceId], sink: Sink
) -> None:
    """Pass each entry under the instances' prefixes to `sink` once, among some of others."""
    prefixes = sorted(pattern.prefix(InstanceId(instance)) for instance in instances)
    size = max(_PREFIXES_PER_RANGE, len(prefixes) // _RANGES + 1)
    async with asyncio.TaskGroup() as tasks:
        for first in range(0, len(prefixes), size):
            tasks.create_task(_list_range(s3, pattern.head, prefixes[first : first + size], sink))


async def _list_range(s3: S3, head: str, prefixes: Sequence[str], sink: Sink) -> None:
    done = 0  # how many of the prefixes are fully listed
    marker = START
    limit = _TRIAL_PAGE
    stride = _FIRST_STRIDE
    while len(prefixes) - done >= _FEWEST_FOR_A_RANGE:
        first = prefixes[done]
        last = prefixes[-1]
        # A marker is exclusive, and the prefix itself can be an object: a folder.
        after = marker if marker.key >= first else Marker(first[:-1])
        entries, following = await s3.page(head, after, limit)
        await sink(
            [entry for entry in entries if first <= entry.key and entry.key[: len(last)] <= last]
        )
        if following is None:
            return
        marker = following
        before = done
        done = bisect_right(prefixes, marker.key, lo=done)
        if done > before and marker.key.startswith(prefixes[done - 1]):
            done -= 1
        if (done - before) * _KEYS_PER_REQUEST >= len(entries):
            limit = _FULL_PAGE
        else:
            await _list_each(s3, prefixes[done : done + stride], marker, sink)
            done += stride
            limit = _TRIAL_PAGE
            stride *= 2
    await _list_each(s3, prefixes[done:], marker, sink)


async def _list_each(s3: S3, prefixes: Sequence[str], listed_up_to: Marker, sink: Sink) -> None:
    waiting = iter(prefixes)

    async def work() -> None:
        for prefix in waiting:
            after = listed_up_to if listed_up_to.key >= prefix else START
            async for entries in s3.pages(prefix, after):
                await sink(entries)

    async with asyncio.TaskGroup() as tasks:
        for _ in prefixes[:_CONCURRENT_PREFIXES]:
            tasks.create_task(work())
