"""Tables, progress bars, JSON and questions. Text from a store is never markup or an escape sequence."""

import json
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from worker.errors import Refusal


def printable(text: str) -> str:
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


@dataclass(frozen=True)
class Terminal:
    """With `as_json`, standard output holds one JSON document and nothing else."""

    as_json: bool = False
    dry_run: bool = False
    yes: bool = False

    @property
    def will_ask(self) -> bool:
        return not (self.dry_run or self.yes)

    def require_consent(self) -> None:
        """Called first, so that a script is refused before any long work."""
        if self.will_ask and not sys.stdin.isatty():
            raise Refusal(
                "there is no terminal to ask on: add --yes to go ahead, or --dry-run to look"
            )

    def confirm(self, question: str) -> None:
        if not self.will_ask:
            return
        # The event loop's handlers would not run until the answer is in.
        previous = {
            n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise Refusal("cancelled; nothing was changed")
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def say(self, text: str) -> None:
        if console := self._console():
            console.print(Text(printable(text)), soft_wrap=True)

    def table(self, headers: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
        table = Table(
            *(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False
        )
        for row in rows:
            table.add_row(
                *(Text(f"{cell:,}" if type(cell) is int else printable(str(cell))) for cell in row)
            )
        if table.row_count and (console := self._console()):
            console.print(table)

    def result(self, document: object) -> None:
        if self.as_json:
            print(json.dumps(document, indent=2))

    @contextmanager
    def progress(self) -> Iterator[Callable[[str, int], None]]:
        """Gives a function that counts names under a step. Steps have no known end, so the bars pulse."""
        columns = (
            TextColumn("{task.description}"),
            BarColumn(20),
            TextColumn("{task.completed:,.0f}"),
        )
        console = Console(stderr=True)
        steps: dict[str, TaskID] = {}
        with Progress(
            SpinnerColumn(),
            *columns,
            TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        ) as bars:

            def advance(step: str, names: int) -> None:
                if step not in steps:
                    steps[step] = bars.add_task(step, total=None)
                bars.advance(steps[step], names)

            yield advance

    def _console(self) -> Console | None:
        if self.as_json and not self.will_ask:
            return None
        return Console(stderr=self.as_json, width=None if sys.stdout.isatty() else 250)
