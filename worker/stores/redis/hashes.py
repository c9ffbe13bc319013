"""Writes hashes to Redis without overwriting any, and without filling it."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from worker.errors import Refusal
from worker.rules.names import FORMS, id_set_entries, index_set
from worker.stores.redis.node import Command, Node

_MEMORY_SHARE = 0.8
_OVERHEAD_PER_FORM = 1024


@dataclass(eq=False)
class Form:
    """A form or a message, as the hash that it is to become."""

    key: str
    size: int
    """Of the object that it came from."""
    fields: dict[str, str]
    indexed_under: str | None
    written: bool = False

    @property
    def memory(self) -> float:
        """On the high side: allocators round up, and the command's buffer counts as well."""
        return 2.5 * self.size + _OVERHEAD_PER_FORM


async def write_absent(node: Node, forms: Sequence[Form]) -> None:
    present = await node.pipeline(("EXISTS", form.key) for form in forms)
    # For the present ones too: an interrupted run may have stopped between a key and its sets.
    await node.pipeline(_listings(list(itertools.compress(forms, present))))
    absent = [form for form, found in zip(forms, present, strict=True) if not found]
    while absent:
        fitting = await _fitting(node, absent)
        absent = absent[len(fitting) :]
        # The ACL has no MULTI or EVAL, and HSETNX would mix two writers' fields.
        # RENAMENX is all or nothing.
        draft = f"{FORMS}:migration-draft:{uuid.uuid4()}"
        commands: list[Command] = []
        for form in fitting:
            fields = itertools.chain.from_iterable(form.fields.items())
            commands += [("HSET", draft, *fields), ("RENAMENX", draft, form.key), ("UNLINK", draft)]
        replies = await node.pipeline([*commands, *_listings(fitting)])
        for form, renamed in zip(fitting, replies[1::3], strict=False):
            form.written |= bool(renamed)


async def verified(node: Node, forms: Sequence[Form]) -> list[Form]:
    """Those whose hash in Redis is exactly what the object says."""
    hashes = await node.pipeline((("HGETALL", form.key) for form in forms), ("WRONGTYPE",))
    return [
        form
        for form, flat in zip(forms, hashes, strict=True)
        if flat and dict(zip(flat[::2], flat[1::2], strict=True)) == form.fields
    ]


def _listings(forms: Sequence[Form]) -> list[Command]:
    id_sets = id_set_entries(form.key for form in forms)
    commands: list[Command] = [
        ("SADD", name, *entries) for name, entries in id_sets.items() if entries
    ]
    return commands + [
        ("SADD", index_set(form.indexed_under), form.key) for form in forms if form.indexed_under
    ]


async def _fitting(node: Node, forms: list[Form]) -> list[Form]:
    info = await node.info("memory")
    if not (limit := int(info["maxmemory"])):
        return forms
    room = limit * _MEMORY_SHARE - int(info["used_memory"])
    count = sum(total <= room for total in itertools.accumulate(form.memory for form in forms))
    if not count:
        raise Refusal(
            f"stopped at {_MEMORY_SHARE:.0%} of Redis's maxmemory, as logins share it: "
            "raise maxmemory or free some, then run this again"
        )
    return forms[:count]
