"""Declares the commands that only read."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.help_pages import argument, command
from worker.cli.launch import execute, invocation, terminal
from worker.cli.options import EXAMPLE_ID, Config, Json

app = typer.Typer()


@command(app, "inspect", f"inspect {EXAMPLE_ID}", f"inspect {EXAMPLE_ID} --html proof.html")
def inspect(
    context: typer.Context,
    ids: Annotated[list[str], argument("ID...")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page to hand to an officer.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Say what became of instances, and what is still stored.

    Each ID is a process instance id, and its verdict covers its whole tree. Names are shown,
    and values never are.
    """
    from worker.commands.inspect import inspect

    execute(inspect(invocation(context, config), terminal(as_json), ids, html))


@command(
    app,
    "report",
    "report",
    "report --from 2026-Q4 --to 2026-Q4 --html report.html",
    "report --from 01.10.2026 --csv report.csv",
)
def report(
    context: typer.Context,
    first: Annotated[
        str | None,
        typer.Option("--from", metavar="DATE", help="The start. [default: 30 days before the end]"),
    ] = None,
    last: Annotated[
        str | None,
        typer.Option("--to", metavar="DATE", help="The end, which is included. [default: now]"),
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with charts; - for standard output."),
    ] = None,
    csv: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a row a definition; - for standard output."),
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Count what ended in a period, and how soon it was erased.

    A DATE is a day (2026-10-31 or 31.10.2026), a month (2026-10), a quarter (2026-Q4), a year,
    a time, today, yesterday, or how long ago (7d). It is read in sweep.time-zone.
    """
    from worker.commands.report import report

    execute(report(invocation(context, config), terminal(as_json), first, last, html, csv))


@command(app, "usage", "usage", "usage --json")
def usage(context: typer.Context, as_json: Json = False, config: Config = None) -> None:
    """Show what fills the stores, and what a sweep would free."""
    from worker.commands.usage import usage

    execute(usage(invocation(context, config), terminal(as_json)))
