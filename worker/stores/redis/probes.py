"""Tries the worker's commands on names that no instance can own."""

from worker.rules.names import FORMS, KEYSPACES, in_keyspaces
from worker.stores.redis.node import Node

_SAMPLE_PAGES = 20


async def try_commands(node: Node) -> None:
    for keyspace in KEYSPACES:
        nothing = f"{keyspace}:_bpm_cleanup_probe"
        await node.pipeline([("SSCAN", nothing, "0"), ("EXISTS", nothing)])
        await node.pipeline([("UNLINK", nothing), ("SREM", keyspace, nothing)])


async def may_add(node: Node) -> bool:
    probe = f"{FORMS}:_bpm_cleanup_probe"
    added, _ = await node.pipeline([("SADD", probe, "probe"), ("UNLINK", probe)], ("NOPERM", "OOM"))
    return added is not None


async def sample(node: Node) -> list[str]:
    """Some of the keys in the platform's keyspaces."""
    names: list[str] = []
    pages = 0
    async for page in node.pages("SCAN", match="bpm-*"):
        names += filter(in_keyspaces, page)
        pages += 1
        if pages == _SAMPLE_PAGES:
            break
    return names
