"""Declares the commands that delete or move data on request."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.help_pages import command
from worker.cli.launch import execute, invocation, terminal
from worker.cli.options import EXAMPLE_ID, Config, DryRun, Grace, Json, OptionalIds, Yes

app = typer.Typer()

WaiveProof = Annotated[
    bool, typer.Option("--force", help="Waive the proof that the engine fits the stores.")
]


@command(app, "purge", f"purge {EXAMPLE_ID}", "purge --from ended.csv --dry-run")
def purge(
    context: typer.Context,
    ids: OptionalIds = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="One id a line, a CSV, or Camunda's JSON; - for standard input.",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead without an engine to ask.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Clean the given instances now, unless they still run.

    Each ID is a process instance id.
    """
    from worker.commands.purge import purge

    output = terminal(as_json, dry_run, yes)
    execute(purge(invocation(context, config), output, ids or [], file, force=force))


@command(app, "sweep", "sweep --dry-run --grace 0", "sweep --yes")
def sweep(
    context: typer.Context,
    grace: Grace = None,
    force: WaiveProof = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Delete what belongs to nothing that the engine runs."""
    from worker.commands.sweep import sweep

    output = terminal(as_json, dry_run, yes)
    execute(sweep(invocation(context, config), output, grace, force=force))


@command(
    app,
    "migrate",
    "migrate --from-bucket lowcode-form-data-storage --dry-run",
    "migrate --from-bucket lowcode-form-data-storage --delete-after",
)
def migrate(
    context: typer.Context,
    from_bucket: Annotated[
        str, typer.Option(metavar="NAME", help="The bucket that held forms before Redis.")
    ],
    delete_after: Annotated[
        bool, typer.Option("--delete-after", help="Delete objects verified in Redis.")
    ] = False,
    delete_dead: Annotated[
        bool,
        typer.Option(
            "--delete-dead", help="Delete the objects of ended instances, as a sweep would."
        ),
    ] = False,
    grace: Grace = None,
    force: WaiveProof = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Move forms and messages from the old bucket into Redis."""
    from worker.commands.migrate import migrate

    execute(
        migrate(
            invocation(context, config),
            terminal(as_json, dry_run, yes),
            from_bucket,
            grace,
            delete_after=delete_after,
            delete_dead=delete_dead,
            force=force,
        )
    )
