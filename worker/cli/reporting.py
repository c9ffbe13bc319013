"""Declares the commands that only read."""

from typing import Annotated

import typer

from worker.cli.help_pages import argument, command
from worker.cli.launch import execute, invocation, terminal
from worker.cli.options import EXAMPLE_ID, Config, Json

app = typer.Typer()


@command(app, "inspect", f"inspect {EXAMPLE_ID}")
def inspect(
    context: typer.Context,
    ids: Annotated[list[str], argument("ID...")],
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show what is stored for instances: names, never values.

    Each ID is a process instance id.
    """
    from worker.commands.inspect import inspect

    execute(inspect(invocation(context, config), terminal(as_json), ids))
