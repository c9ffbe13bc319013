"""`make demo`: the real worker against simulated traffic on real servers, with the outcome checked."""

import asyncio
import json
import time
from collections import Counter

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table

from testbed.deployment import Deployment, Worker, deployed, eventually
from testbed.script import run_script
from testbed.servers import Servers
from testbed.traffic import Traffic

_KINDS = (
    "task form",
    "user signature",
    "file",
    "start form",
    "start data",
    "system signature",
    "start message",
)
_ENDED_PROCESSES = 1500


async def _view(deployment: Deployment, worker: Worker, phase: str) -> Group:
    registry, tally = deployment.registry, Counter[tuple[str, bool, bool]]()
    stored = await registry.stored()
    for item in registry.items:
        kind = item.kind if item.needed_by else "other services'"
        tally[kind, item.needed_by in registry.ended, item.name in stored] += 1
    headers = ("Live, kept", "Dead, deleted", "Dead, waiting", "Live, lost")
    table = Table("Kind of data", *(Column(header, justify="right") for header in headers))
    for kind in (*_KINDS, "other services'"):
        kept, deleted, waiting, lost = (
            tally[kind, dead, present]
            for dead, present in ((False, True), (True, False), (True, True), (False, False))
        )
        colours = ("cyan", "green", "yellow" if waiting else "dim", "bold red" if lost else "dim")
        table.add_row(
            kind,
            *(f"[{c}]{n:,}" for c, n in zip(colours, (kept, deleted, waiting, lost), strict=True)),
        )
    receipts = worker.logs("receipt")
    lines = [
        f"[dim]{r['process_instance_id']} {r['outcome']}: {r['redis_keys']} keys, {r['ceph_objects']} objects"
        for r in receipts[-3:]
    ]
    return Group(
        f"[bold]{phase}",
        table,
        f"{len(registry.ended):,} processes ended, {len(receipts):,} receipts",
        *lines,
    )


async def demo(servers: Servers, console: Console) -> bool:
    async with deployed(servers) as deployment:
        deployment.use_engine()
        registry, worker = deployment.registry, await deployment.run(settings={"sweep.grace": "2s"})
        traffic, started = Traffic(registry, seed=1, lost_ends=0.02), time.monotonic()
        with Live(console=console) as live:
            while len(registry.ended) < _ENDED_PROCESSES:
                await traffic.step(30, keep_running=200)
                live.update(
                    await _view(
                        deployment, worker, "Processes start and end; 2% of end events get lost"
                    )
                )
                await asyncio.sleep(0.2)
            await deployment.caught_up()
            live.update(
                await _view(deployment, worker, "Sweeping up what the lost events left behind")
            )
            await registry.history.send(
                json.dumps({"job": "sweep"}).encode(), deployment.request_topic
            )
            await eventually(lambda: worker.logs("sweep finished"))
            live.update(
                await _view(deployment, worker, f"Done in {time.monotonic() - started:.0f} s")
            )
        audit, letters, exit_code = (
            await registry.audit(),
            await deployment.dead_letters(),
            await worker.stop(),
        )
    passed = audit.clean and not letters and exit_code == 0
    console.print(
        f"\n[bold {'green]PASS' if passed else 'red]FAIL'}[/]: {len(audit.left)} dead items left, "
        f"{len(audit.lost)} live items lost, {len(letters)} dead letters",
        highlight=False,
    )
    return passed


if __name__ == "__main__":
    run_script(lambda servers: demo(servers, Console()))
