"""`inspect`: is this process's data gone?"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from worker.cleanup.key_eraser import find_named
from worker.cleanup.object_eraser import PERMANENT
from worker.commands.id_file import parse_id
from worker.commands.runtime import connected
from worker.invocation import Invocation
from worker.rules.ids import InstanceId
from worker.rules.names import START_KINDS, Kind, index_set, why_kept
from worker.stores.redis import keys
from worker.stores.redis.node import Node
from worker.stores.s3.listing import list_instances
from worker.stores.s3.pages import Entry
from worker.terminal import Terminal
from worker.wiring import Clients

_RUNNING = "the instance, or a child of it, still runs"


@dataclass
class Item:
    store: str
    kind: Kind
    name: str
    bytes: int | None
    kept_because: str | None


@dataclass
class Report:
    process_instance_id: InstanceId
    running: bool | None
    """None without an engine."""
    items: list[Item] = field(default_factory=list)
    cannot_trace: list[str] = field(default_factory=list)


async def inspect(invocation: Invocation, terminal: Terminal, given: Sequence[str]) -> int:
    ids = [parse_id(text, f"argument {number}") for number, text in enumerate(given, 1)]
    async with connected(invocation, "redis", "ceph") as clients:
        running = await clients.engine.running(ids) if clients.engine else None
        reports = {
            str(id_): Report(id_, None if running is None else id_ in running) for id_ in ids
        }
        with terminal.progress() as progress:
            progress("Searching Redis and the bucket", 0)
            await _add_keys(clients, reports)
            await _add_objects(clients, reports)
    for report in reports.values():
        if not any(item.kind in START_KINDS for item in report.items):
            report.cannot_trace.append(
                "start forms and messages name no instance; a sweep finds any that are left"
            )
        report.cannot_trace.append(
            "keys that a process author named freely, unless cleanup.key-patterns covers them"
        )
        _show(terminal, report)
    terminal.result({"instances": [asdict(report) for report in reports.values()]})
    return 0


async def _add_keys(clients: Clients, reports: dict[str, Report]) -> None:
    ownership = clients.ownership
    named = await clients.redis.durably(
        "inspect", partial(find_named, ownership=ownership, instances=reports)
    )
    for variable in await clients.engine.start_variables(reports) if clients.engine else ():
        named[variable.instance].update(
            filter(None, [ownership.start_key(variable.name, variable.text)])
        )
    sets = await clients.redis.call("inspect", partial(keys.index_members, instances=list(reports)))
    for (instance, report), members in zip(reports.items(), sets, strict=True):
        names = sorted({*named[instance], *(members or ()), index_set(instance)})
        sizes = await clients.redis.call("inspect", partial(_sizes, names=names))
        for key, size in sizes.items():
            claim = ownership.keys.claim(key)
            kept = (
                _RUNNING
                if report.running
                else why_kept(key, claim, report.process_instance_id, is_root=False)
            )
            report.items.append(Item("redis", claim.kind, key, size, kept))


async def _sizes(node: Node, names: list[str]) -> dict[str, int | None]:
    """Of the keys that exist. A size is None where the ACL hides it."""
    exists = await node.pipeline((("EXISTS", key) for key in names), ("NOPERM",))
    sizes = await node.pipeline((("MEMORY", "USAGE", key) for key in names), ("NOPERM",))
    return {key: size for key, found, size in zip(names, exists, sizes, strict=True) if found}


async def _add_objects(clients: Clients, reports: dict[str, Report]) -> None:
    seen = set()  # users' patterns may overlap

    async def add(entries: list[Entry]) -> None:
        for entry in entries:
            kind, owner = clients.ownership.objects.claim(entry.key)
            if (report := reports.get(owner)) and entry not in seen:
                seen.add(entry)
                kept = PERMANENT if kind is Kind.PERMANENT else _RUNNING if report.running else None
                report.items.append(Item("ceph", kind, entry.key, entry.size, kept))

    for pattern in clients.ownership.object_patterns:
        await list_instances(
            clients.s3, pattern, [report.process_instance_id for report in reports.values()], add
        )


def _show(terminal: Terminal, report: Report) -> None:
    state = {
        True: "running",
        False: "not running",
        None: "not known to run or not (no engine.dsn)",
    }[report.running]
    stored = (
        f"{len(report.items):,} items stored" if report.items else "nothing is stored under its id"
    )
    terminal.say(f"{report.process_instance_id}: {state}; {stored}")
    terminal.table(
        ("Store", "Kind", "Name", "Bytes", "A purge would"),
        (
            (
                item.store,
                item.kind,
                item.name,
                item.bytes or 0,
                f"keep: {item.kept_because}" if item.kept_because else "delete",
            )
            for item in report.items
        ),
    )
    for gap in report.cannot_trace:
        terminal.say(f"  Cannot be traced: {gap}")
    terminal.say("")
