"""The command line. Each command imports its own module, so that `--help` needs none of the heavy ones."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.invocation import Invocation
from worker.rules.rejections import Rejection
from worker.timeouts import Timeouts

if TYPE_CHECKING:
    from worker.commands.dlq import Filter
    from worker.terminal import Terminal

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, secrets among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
dlq = typer.Typer(no_args_is_help=True, help="List, replay or dismiss dead letters.")
app.add_typer(dlq, name="dlq")

_REASONS = [kind.reason for kind in Rejection.__subclasses__()] + ["other"]


def _seconds(text: str) -> float:
    from worker.settings.values import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _known_reasons(reasons: list[str] | None) -> list[str] | None:
    if set(reasons or ()) - set(_REASONS):
        raise typer.BadParameter(f"choose from {', '.join(_REASONS)}")
    return reasons


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")
]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask. Needed where there is no terminal.")
]
WaiveProof = Annotated[
    bool, typer.Option("--force", help="Waive the proof that the engine fits the stores.")
]
Grace = Annotated[
    float | None,
    typer.Option(
        parser=_seconds,
        metavar="DURATION",
        help="Wait before asking the engine. [default: sweep.grace]",
    ),
]
Reasons = Annotated[
    list[str] | None,
    typer.Option("--reason", callback=_known_reasons, help=f"Only these: {', '.join(_REASONS)}."),
]
Instances = Annotated[
    list[str] | None, typer.Option("--id", help="Only the letters of these instances.")
]
OlderThan = Annotated[
    float | None, typer.Option(parser=_seconds, metavar="DURATION", help="Only letters this old.")
]


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  bpm-cleanup {line}" for line in lines)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("bpm-cleanup-worker"))
        raise typer.Exit


@app.callback(epilog=_examples("--config config.yaml doctor", "--config config.yaml run --dry-run"))
def main(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="BPM_CLEANUP_CONFIG",
            metavar="FILE",
            help="YAML settings. Variables override them.",
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Delete the Redis keys and Ceph objects of ended Camunda processes.

    Exit codes: 0 success, 1 a failure or refusal, 2 wrong usage or settings.
    """
    context.obj = Invocation(config, context.obj or Timeouts())


@app.command(epilog=_examples("run --dry-run", "--config config.yaml run"))
def run(
    context: typer.Context,
    dry_run: DryRun = False,
    sidecar: Annotated[
        bool, typer.Option("--sidecar", help="Stay up on fatal errors, and never sweep.")
    ] = False,
) -> None:
    """Clean up after each process as it ends, until stopped."""
    from worker.commands.run import run

    _execute(run(context.obj, dry_run=dry_run, sidecar=sidecar))


@app.command(epilog=_examples("doctor", "doctor --json"))
def doctor(context: typer.Context, as_json: Json = False) -> None:
    """Check connections, permissions, topics and the bucket."""
    from worker.commands.doctor import doctor

    _execute(doctor(context.obj, _terminal(as_json)))


@app.command(epilog=_examples("inspect 5f0c2b1e-8d3a-11ef-9c41-0a580a810231"))
def inspect(
    context: typer.Context,
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Process instance ids.")],
    as_json: Json = False,
) -> None:
    """Show what is stored for instances: names, never values."""
    from worker.commands.inspect import inspect

    _execute(inspect(context.obj, _terminal(as_json), ids))


@app.command(
    epilog=_examples(
        "purge 5f0c2b1e-8d3a-11ef-9c41-0a580a810231", "purge --from ended.csv --dry-run"
    )
)
def purge(
    context: typer.Context,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID...]", help="Process instance ids.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="One id a line, or a CSV; - for standard input."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go ahead without an engine to ask.")
    ] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Clean the given instances now, unless they still run."""
    from worker.commands.purge import purge

    _execute(purge(context.obj, _terminal(as_json, dry_run, yes), ids or [], file, force=force))


@app.command(epilog=_examples("sweep --dry-run --grace 0", "sweep --yes"))
def sweep(
    context: typer.Context,
    grace: Grace = None,
    force: WaiveProof = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete what belongs to nothing that the engine runs."""
    from worker.commands.sweep import sweep

    _execute(sweep(context.obj, _terminal(as_json, dry_run, yes), grace, force=force))


@dlq.command("list", epilog=_examples("dlq list", "dlq list --reason cleanup_failed --json"))
def dlq_list(
    context: typer.Context,
    reasons: Reasons = None,
    ids: Instances = None,
    older_than: OlderThan = None,
    as_json: Json = False,
) -> None:
    """Group the pending dead letters by reason and age."""
    from worker.commands.dlq import list_letters

    _execute(list_letters(context.obj, _terminal(as_json), _filter(reasons, ids, older_than)))


@dlq.command(
    "replay",
    help="Handle dead letters again.",
    epilog=_examples("dlq replay --reason cleanup_failed"),
)
@dlq.command(
    "dismiss",
    help="Discard dead letters for good.",
    epilog=_examples("dlq dismiss --reason invalid_id"),
)
def dlq_settle(
    context: typer.Context,
    reasons: Reasons = None,
    ids: Instances = None,
    older_than: OlderThan = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    from worker.commands.dlq import settle_letters

    terminal, wanted = _terminal(as_json, dry_run, yes), _filter(reasons, ids, older_than)
    _execute(settle_letters(context.obj, terminal, wanted, replay=context.info_name == "replay"))


@app.command(
    epilog=_examples(
        "migrate --from-bucket lowcode-form-data-storage --dry-run",
        "migrate --from-bucket lowcode-form-data-storage --delete-after",
    )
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
            "--delete-dead", help="Delete the objects of no running instance, as a sweep would."
        ),
    ] = False,
    grace: Grace = None,
    force: WaiveProof = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Move forms and messages from the old bucket into Redis."""
    from worker.commands.migrate import migrate

    options = {"delete_after": delete_after, "delete_dead": delete_dead, "force": force}
    _execute(migrate(context.obj, _terminal(as_json, dry_run, yes), from_bucket, grace, **options))


def _terminal(as_json: bool, dry_run: bool = False, yes: bool = True) -> "Terminal":
    """The defaults suit a command that only reports, and so never asks."""
    from worker.terminal import Terminal

    return Terminal(as_json, dry_run, yes)


def _filter(reasons: list[str] | None, ids: list[str] | None, older_than: float | None) -> "Filter":
    from worker.commands.dlq import Filter

    return Filter(tuple(reasons or ()), tuple(ids or ()), older_than)


def _execute(command: Coroutine[Any, Any, int]) -> None:
    from worker.commands.runtime import execute

    raise typer.Exit(execute(command))
