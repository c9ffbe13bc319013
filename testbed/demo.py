"""`make demo`: the real worker beside real Camunda, with a legal hold, and the outcome checked."""

import argparse
import asyncio
import io
import json
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table

from testbed.deployment import Deployment, deployed, eventually
from testbed.engine.bpms import Bpms
from testbed.engine.jvm import Jvm
from testbed.engine.storage import KINDS, tree_of
from testbed.engine.users import Users
from testbed.script import OUTPUT, command, run_script
from testbed.servers import Servers

_ROUNDS = 25
_OTHERS = "other services'"
_COLUMNS = {
    "Live, kept": "cyan",
    "Held": "magenta",
    "Dead, gone": "green",
    "Dead, left": "yellow",
    "Live, lost": "bold red",
}


@dataclass
class Demo:
    """The story, and the screen that follows it."""

    deployment: Deployment
    bpms: Bpms
    screen: Live
    story: list[str] = field(default_factory=list)
    held: set[str] = field(default_factory=set)
    """The names that must stay because of the hold."""

    async def play(self, report: Path) -> bool:
        """Whether the hold kept its data, and each kind was deleted."""
        users = Users(self.bpms, seed=1, lost_records=0.05)
        case = await self.bpms.start("add-lab")
        users.untouched.add(case)
        output = await command(
            self.deployment, "hold", "add", case, "--reason", "Court order", "--yes", "--json"
        )
        hold = str(json.loads(output)["hold"])
        await self._tell(f"Hold {hold} covers the running process {case}")

        await self._tell("Camunda runs processes, and the records of 5% of their tasks get lost")
        for _ in range(_ROUNDS):
            await users.step(6, keep_running=20)
            await self._show()

        for instance in await self.bpms.running():
            if instance.task_id:
                await self.bpms.save(instance)  # a draft, which must stay

        await self._finish_held_process(case)
        await self.deployment.caught_up()
        await self._tell("A sweep takes what the lost records left behind")
        await command(self.deployment, "sweep", "--grace", "0", "--yes")
        kept = len(self.held & await self.deployment.registry.stored())
        hold_worked = kept == len(self.held)
        await self._tell(
            f"The held process has ended, and {kept} of its {len(self.held)} items stay"
        )

        await command(self.deployment, "hold", "release", hold, "--yes")
        self.held.clear()
        await self._tell(f"Hold {hold} is released, and its data goes unaided")
        with suppress(TimeoutError):  # the audit then says what is left
            await eventually(self._nothing_left, timeout=90)

        await command(self.deployment, "report", "--html", str(report))
        tally = await self._show()
        return hold_worked and all(tally[kind, "Dead, gone"] for kind in KINDS)

    async def _finish_held_process(self, root: str) -> None:
        needs = self.bpms.storage.needs
        while waiting := await self.bpms.waiting(root):
            await self.bpms.complete(waiting[0])
            self.held |= needs[waiting[0].id] | needs[tree_of(root)]

    async def _nothing_left(self) -> bool:
        await self._show()
        await asyncio.sleep(0.5)
        return not (await self.bpms.audit()).left

    async def _tell(self, line: str) -> None:
        self.story.append(line)
        await self._show()

    async def _show(self) -> Counter[tuple[str, str]]:
        tally = await self._tally()
        table = Table("Kind of data", *(Column(title, justify="right") for title in _COLUMNS))
        for kind in (*KINDS, _OTHERS):
            cells = []
            for title, colour in _COLUMNS.items():
                count = tally[kind, title]
                cells.append(f"[{colour if count else 'dim'}]{count:,}")
            table.add_row(kind, *cells)
        steps = [f"{number}. {line}" for number, line in enumerate(self.story, 1)]
        self.screen.update(Group(*steps, table))
        return tally

    async def _tally(self) -> Counter[tuple[str, str]]:
        """How many items of each kind belong in each column."""
        stored = await self.deployment.registry.stored()
        live = await self.bpms.live_names()
        tally = Counter[tuple[str, str]]()
        for name, datum in self.bpms.storage.data.items():
            if name in live or name in self.held:
                kept = "Live, kept" if name in live else "Held"
                column = kept if name in stored else "Live, lost"
            else:
                column = "Dead, left" if name in stored else "Dead, gone"
            tally[datum.kind, column] += 1
        for item in self.deployment.registry.items:
            tally[_OTHERS, "Live, kept" if item.name in stored else "Live, lost"] += 1
        return tally


async def demo(servers: Servers, svg: Path | None) -> bool:
    console = Console(highlight=False)
    report = OUTPUT / "demo-report.html"
    OUTPUT.mkdir(exist_ok=True)
    async with deployed(servers) as deployment:
        deployment.use_engine()
        print("Starting Camunda and the worker...", flush=True)
        bpms = Bpms(Jvm(servers.launcher), deployment.registry)
        worker, _ = await asyncio.gather(deployment.run(), bpms.connect())
        started = time.monotonic()
        with Live(console=console) as screen:
            story_held = await Demo(deployment, bpms, screen).play(report)
            picture = screen.get_renderable()
        audit = await bpms.audit()
        letters = await deployment.dead_letters()
        exit_code = await worker.stop()
    passed = story_held and audit.clean and not letters and exit_code == 0
    verdict = (
        f"{'[bold green]PASS' if passed else '[bold red]FAIL'}[/] "
        f"in {time.monotonic() - started:.0f} s: {len(audit.left)} dead items left, "
        f"{len(audit.lost)} live items lost, {len(letters)} dead letters\n"
        f"The report is in {report}"
    )
    console.print(f"\n{verdict}")
    if svg:
        _save_picture(svg, Group(picture, verdict))
    return passed


def _save_picture(file: Path, screen: Group) -> None:
    recorder = Console(record=True, width=80, highlight=False, file=io.StringIO())
    recorder.print(screen)
    picture = recorder.export_svg(title="make demo")
    # Rich refers to fonts on the web, which a page of the manual should not load.
    file.write_text(re.sub(r"\s*@font-face \{.*?\}", "", picture, flags=re.DOTALL))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make demo ARGS=", description=__doc__)
    parser.add_argument("--svg", type=Path, help="also save the last screen as this picture")
    run_script(partial(demo, **vars(parser.parse_args())))
