"""Declares the commands that delete or move data on request."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.help_pages import command
from worker.cli.launch import execute, invocation, refuse, terminal
from worker.cli.options import EXAMPLE_ID, Config, DryRun, Grace, Json, OptionalIds, Yes

app = typer.Typer()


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
        bool, typer.Option("--force", help="Waive the evidence of an end for the ids given.")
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


@command(
    app,
    "sweep",
    "sweep --dry-run --grace 0",
    "sweep --yes",
    "sweep --plan-out plan.jsonl",
    "sweep --apply plan.jsonl",
)
def sweep(
    context: typer.Context,
    grace: Grace = None,
    plan_out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Delete nothing, and write a plan for review; - for standard output.",
        ),
    ] = None,
    plan_in: Annotated[
        Path | None,
        typer.Option(
            "--apply",
            metavar="FILE",
            help="Delete the names in a reviewed plan; - for standard input.",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", hidden=True)] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Delete what ended instances have left behind.

    Unexplained data, whose instance neither runs nor is known to have ended, is reported. It
    goes only by a plan that a person has read.
    """
    if force:
        refuse(
            "sweep --force is gone: write a plan with --plan-out FILE, review it, "
            "and carry it out with --apply FILE"
        )
    if plan_out and plan_in:
        refuse("give --plan-out or --apply, not both: the plan is to be reviewed in between")
    if as_json and str(plan_out) == "-":
        refuse("--json and --plan-out - would share standard output: write the plan to a file")
    from worker.commands.sweep import sweep

    output = terminal(as_json, dry_run, yes)
    execute(sweep(invocation(context, config), output, grace, plan_out, plan_in))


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
    # Accepted for the scripts that pass them. Evidence of an end needs no wait and no waiver.
    grace: Annotated[str | None, typer.Option(hidden=True)] = None,
    force: Annotated[bool, typer.Option("--force", hidden=True)] = False,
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
            delete_after=delete_after,
            delete_dead=delete_dead,
        )
    )
