"""A mark in Redis for each hold in force, so that a process without `engine.dsn` sees them.

The key is outside both keyspaces, yet inside the pattern of the platform's ACL.
"""

from collections.abc import Collection

from worker.rules.names import FORMS
from worker.stores.redis.node import Node

KEY = f"{FORMS}.cleanup-holds"


async def any_exists(node: Node) -> bool:
    return bool(await node.command("EXISTS", KEY))


async def numbers(node: Node, journal_id: str) -> set[int]:
    """Of one journal's holds. Registries that share a Redis each have their own."""
    pages = node.pages("SSCAN", KEY, match=f"{journal_id}:*")
    suffixes = [mark.partition(":")[2] async for page in pages for mark in page]
    return {int(suffix) for suffix in suffixes if suffix.isdecimal()}


async def update(
    node: Node, journal_id: str, *, add: Collection[int], remove: Collection[int]
) -> bool:
    """False if Redis is full, or the ACL forbids it."""
    commands = [("SADD", KEY, f"{journal_id}:{number}") for number in add]
    commands += [("SREM", KEY, f"{journal_id}:{number}") for number in remove]
    return None not in await node.pipeline(commands, ("OOM", "NOPERM"))
