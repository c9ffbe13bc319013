"""Lists everything that is stored, and later tells which of it still is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

from worker.rules.names import KEYSPACES, Ownership
from worker.stores.redis.master import RedisMaster
from worker.stores.redis.node import Node
from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry, Marker
from worker.sweep.spool import Spool

Progress = Callable[[str, int], None]
"""Told of a step, and of how many more names it has got through."""


@dataclass
class Names:
    keys: Spool[str] = field(default_factory=Spool)
    entries: Spool[str] = field(default_factory=Spool)
    """Id-set entries, each written as the key that it stands for."""
    objects: Spool[Entry] = field(default_factory=Spool)
    uploads: Spool[Entry] = field(default_factory=Spool)


async def list_redis(
    redis: RedisMaster, ownership: Ownership, names: Names, progress: Progress
) -> None:
    async def one_pass(node: Node) -> None:
        names.keys, names.entries = Spool(), Spool()
        async for page in node.pages("SCAN", match=ownership.scan_glob):
            names.keys.add(page)
            progress("Listing Redis", len(page))
        for keyspace in KEYSPACES:
            async for page in node.pages("SSCAN", keyspace):
                names.entries.add([f"{keyspace}:{entry}" for entry in page])
                progress("Listing Redis", len(page))

    await redis.durably("sweep_list", one_pass)


async def list_bucket(s3: S3, names: Names, progress: Progress) -> None:
    async for entries in s3.pages(""):
        names.objects.add(entries)
        progress("Listing the bucket", len(entries))
    async for entries in s3.unfinished_uploads(""):
        names.uploads.add(entries)


async def keys_still_stored(redis: RedisMaster, keys: list[str], *, as_entries: bool) -> list[str]:
    commands = [
        ("SISMEMBER", *key.split(":", 1)) if as_entries else ("EXISTS", key) for key in keys
    ]
    return list(
        compress(keys, await redis.call("sweep_recheck", partial(Node.pipeline, commands=commands)))
    )


async def objects_still_stored(s3: S3, entries: list[Entry]) -> list[Entry]:
    """`entries` come from one page of the listing, so this takes a request or two."""
    if not entries:
        return []
    found: set[Entry] = set()
    async for page in s3.pages("", Marker(entries[0].key[:-1])):
        found.update(page)
        if page and page[-1].key > entries[-1].key:
            break
    return [entry for entry in entries if entry in found]
