"""The platform's keys in Redis: reading index sets, and the one way that keys are deleted."""

from collections.abc import Iterable, Sequence

from worker.rules.chunks import chunks
from worker.rules.names import id_set_entries, index_set
from worker.stores.redis.node import PAGE, Node


async def index_members(node: Node, instances: Sequence[str]) -> list[list[str] | None]:
    """The members of each instance's index set, or None where that key is not a set."""
    first_pages = (
        ("SSCAN", index_set(instance), "0", "COUNT", str(PAGE)) for instance in instances
    )
    members: list[list[str] | None] = []
    for instance, reply in zip(
        instances, await node.pipeline(first_pages, ("WRONGTYPE",)), strict=True
    ):
        if reply is None or reply[0] == "0":
            members.append(reply and reply[1])
        else:
            members.append(
                [key async for page in node.pages("SSCAN", index_set(instance)) for key in page]
            )
    return members


async def delete_keys(node: Node, groups: Sequence[Sequence[str]]) -> list[int]:
    """Delete keys and their id-set entries, and return how many keys of each group existed."""
    # Entries go first: once a key is gone, nothing would lead a retry to its entry.
    await remove_id_set_entries(node, (key for group in groups for key in group))
    return await _count(node, "UNLINK", groups)


async def delete_index_sets(node: Node, instances: Sequence[str]) -> list[int]:
    return await _count(node, "UNLINK", [[index_set(instance)] for instance in instances])


async def count_existing(node: Node, groups: Sequence[Sequence[str]]) -> list[int]:
    return await _count(node, "EXISTS", groups)


async def remove_id_set_entries(node: Node, keys: Iterable[str]) -> int:
    entries = id_set_entries(keys)
    return sum(
        await node.pipeline(
            ("SREM", name, *chunk) for name in entries for chunk in chunks(entries[name])
        )
    )


async def _count(node: Node, verb: str, groups: Sequence[Sequence[str]]) -> list[int]:
    parts = [
        (n, group[at : at + PAGE])
        for n, group in enumerate(groups)
        for at in range(0, len(group), PAGE)
    ]
    counts = [0] * len(groups)
    for (n, _), count in zip(
        parts, await node.pipeline((verb, *keys) for _, keys in parts), strict=True
    ):
        counts[n] += count
    return counts
