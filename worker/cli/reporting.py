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


@command(app, "usage", "usage", "usage --json")
def usage(context: typer.Context, as_json: Json = False, config: Config = None) -> None:
    """Show what fills the stores, and what a sweep would free."""
    from worker.commands.usage import usage

    execute(usage(invocation(context, config), terminal(as_json)))
