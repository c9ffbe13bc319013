"""Hands a parsed command line over to the command."""

from collections.abc import Coroutine
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from worker.invocation import Invocation

if TYPE_CHECKING:
    from worker.terminal import Terminal


def invocation(context: typer.Context, config: Path | None) -> Invocation:
    """A `--config` after the command beats one before it, and the variable."""
    given: Invocation = context.obj
    return replace(given, config=config) if config else given


def terminal(as_json: bool, dry_run: bool = False, yes: bool = True) -> "Terminal":
    """The defaults suit a command that only reports, and so never asks."""
    from worker.terminal import Terminal

    return Terminal(as_json, dry_run, yes)


def refuse(message: str) -> NoReturn:
    """End with the exit code and the one line that wrong usage gets everywhere."""
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2)


def execute(command: Coroutine[Any, Any, int]) -> NoReturn:
    from worker.commands import runtime

    raise typer.Exit(runtime.execute(command))
