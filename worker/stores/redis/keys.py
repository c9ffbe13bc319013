"""The platform's keys in Redis: reading index sets and sizes, and the commands that delete."""

from collections.abc import Iterable, Sequence

from worker.rules.chunks import chunks
from worker.rules.names import FORMS, id_set_entries, index_set
from worker.stores.redis.node import PAGE, Node


async def index_members(node: Node, instances: Sequence[str]) -> list[list[str] | None]:
    """The members of each instance's index set, or None where that key is not a set."""
    count = str(PAGE)
    first_pages = (("SSCAN", index_set(instance), "0", "COUNT", count) for instance in instances)
    replies = await node.pipeline(first_pages, ("WRONGTYPE",))
    members: list[list[str] | None] = []
    for instance, reply in zip(instances, replies, strict=True):
        if reply is None:
            members.append(None)
        elif reply[0] == "0":
            members.append(reply[1])
        else:
            pages = node.pages("SSCAN", index_set(instance))
            members.append([key async for page in pages for key in page])
    return members


async def existing(node: Node, keys: Iterable[str]) -> set[str]:
    """Usually all of a page exist or none, and one command shows that."""
    pages = list(chunks(keys, 100))
    counts = await _unless_refused(node, "EXISTS", pages)
    found: set[str] = set()
    doubtful: list[str] = []
    for page, count in zip(pages, counts, strict=True):
        if count == len(page):
            found.update(page)
        elif count != 0:
            doubtful += page
    replies = await _unless_refused(node, "EXISTS", [[key] for key in doubtful])
    # A key that the ACL hides may well be there.
    return found.union(key for key, count in zip(doubtful, replies, strict=True) if count != 0)


async def sizes(node: Node, keys: Sequence[str]) -> dict[str, int]:
    """The bytes of each key that exists. They are 0 where the ACL hides them."""
    replies = await node.pipeline((("MEMORY", "USAGE", key) for key in keys), ("NOPERM",))
    found = {key: size for key, size in zip(keys, replies, strict=True) if size is not None}
    hidden = await existing(node, (key for key in keys if key not in found))
    return found | dict.fromkeys(hidden, 0)


async def delete_keys(node: Node, keys: Sequence[str]) -> tuple[int, set[str]]:
    """Like `unlink`, but with the keys' id-set entries."""
    # Entries go first: once a key is gone, nothing would lead a retry to its entry.
    await remove_id_set_entries(node, keys)
    return await unlink(node, keys)


async def unlink(node: Node, keys: Sequence[str]) -> tuple[int, set[str]]:
    """How many of the keys existed, and those that the ACL does not let us delete."""
    pages = list(chunks(keys, PAGE))
    counts = await _unless_refused(node, "UNLINK", pages)
    refused = [page for page, count in zip(pages, counts, strict=True) if count is None]
    singles = [[key] for page in refused for key in page]
    retried = await _unless_refused(node, "UNLINK", singles)
    staying = {key for (key,), count in zip(singles, retried, strict=True) if count is None}
    return sum(filter(None, counts + retried)), staying


async def _unless_refused(node: Node, verb: str, pages: list[list[str]]) -> list[int | None]:
    """None for a page with a key outside the ACL's patterns."""
    replies = await node.pipeline(((verb, *page) for page in pages), ("NOPERM",))
    if None in replies:  # if it is the command that is refused, this raises an Outage
        await node.command(verb, f"{FORMS}:_bpm_cleanup_probe")
    return replies


async def remove_id_set_entries(node: Node, keys: Iterable[str]) -> int:
    commands = (
        ("SREM", id_set, *page)
        for id_set, entries in id_set_entries(keys).items()
        for page in chunks(entries, PAGE)
    )
    # A key of another type holds no entries.
    return sum(filter(None, await node.pipeline(commands, ("WRONGTYPE",))))


async def add_to_index_sets(node: Node, members: Iterable[tuple[str, str]]) -> list[int | None]:
    """For each (instance, key): 1 if it was added, 0 if it was there, None if Redis refused.

    Redis may be full, or the ACL may have no SADD. Waiting would block the cleanup that helps.
    """
    commands = (("SADD", index_set(instance), key) for instance, key in members)
    return await node.pipeline(commands, ("OOM", "NOPERM", "WRONGTYPE"))


async def scan_seconds(node: Node) -> float:
    """The CPU time that SCAN has taken, by Redis's own clock, which no delay inflates."""
    line = (await node.info("commandstats")).get("cmdstat_scan", "")
    fields = dict(field.partition("=")[::2] for field in line.split(","))
    return int(fields.get("usec") or 0) / 1e6
