"""Declares `run` and `doctor`."""

import os
import signal
from typing import Annotated

import typer

from worker.cli.help_pages import command
from worker.cli.launch import execute, invocation, terminal
from worker.cli.options import Config, DryRun, Json

app = typer.Typer()


@command(app, "run", "run --dry-run", "run --config config.yaml")
def run(
    context: typer.Context,
    dry_run: DryRun = False,
    sidecar: Annotated[
        bool, typer.Option("--sidecar", help="Stay up on fatal errors, and never sweep.")
    ] = False,
    config: Config = None,
) -> None:
    """Clean up after each process as it ends, until stopped."""
    # A container's first process ignores a signal that has no handler, and the imports take time.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from worker.commands.run import run

    execute(run(invocation(context, config), dry_run=dry_run, sidecar=sidecar))


@command(app, "doctor", "doctor", "doctor --json")
def doctor(context: typer.Context, as_json: Json = False, config: Config = None) -> None:
    """Check connections, permissions, topics and the bucket."""
    from worker.commands.doctor import doctor

    execute(doctor(invocation(context, config), terminal(as_json)))
