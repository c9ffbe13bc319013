"""Declares the commands for dead letters."""

from typing import TYPE_CHECKING, Annotated

import typer

from worker.cli.help_pages import command, examples
from worker.cli.launch import execute, invocation, terminal
from worker.cli.options import Config, DryRun, Json, Yes, parse_duration
from worker.rules.ids import is_uuid
from worker.rules.rejections import Rejection

if TYPE_CHECKING:
    from worker.commands.dlq import Filter

app = typer.Typer(
    no_args_is_help=True,
    help="List, replay or dismiss dead letters.",
    epilog=examples("dlq list", "dlq replay --reason cleanup_failed"),
)

_REASONS = [kind.reason for kind in Rejection.__subclasses__()] + ["other"]


def _known_reasons(reasons: list[str] | None) -> list[str] | None:
    if set(reasons or ()) - set(_REASONS):
        raise typer.BadParameter(f"choose from {', '.join(_REASONS)}")
    return reasons


Reasons = Annotated[
    list[str] | None,
    typer.Option(
        "--reason",
        metavar="REASON",
        callback=_known_reasons,
        autocompletion=lambda: _REASONS,
        help=f"Only these: {', '.join(_REASONS)}.",
    ),
]
Instances = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="ID", help="Only the letters of these instances."),
]
OlderThan = Annotated[
    float | None,
    typer.Option(parser=parse_duration, metavar="DURATION", help="Only letters this old."),
]


@command(app, "list", "dlq list", "dlq list --reason cleanup_failed --json")
def list_letters(
    context: typer.Context,
    reasons: Reasons = None,
    ids: Instances = None,
    older_than: OlderThan = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Group the pending dead letters by reason and age."""
    from worker.commands.dlq import list_letters

    wanted = _filter(reasons, ids, older_than)
    execute(list_letters(invocation(context, config), terminal(as_json), wanted))


@command(app, "replay", "dlq replay --reason cleanup_failed")
def replay(
    context: typer.Context,
    reasons: Reasons = None,
    ids: Instances = None,
    older_than: OlderThan = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Handle dead letters again."""
    from worker.commands.dlq import settle_letters

    output = terminal(as_json, dry_run, yes)
    wanted = _filter(reasons, ids, older_than)
    execute(settle_letters(invocation(context, config), output, wanted, replay=True))


@command(app, "dismiss", "dlq dismiss --reason invalid_id")
def dismiss(
    context: typer.Context,
    reasons: Reasons = None,
    ids: Instances = None,
    older_than: OlderThan = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Discard dead letters for good."""
    from worker.commands.dlq import settle_letters

    output = terminal(as_json, dry_run, yes)
    wanted = _filter(reasons, ids, older_than)
    execute(settle_letters(invocation(context, config), output, wanted, replay=False))


def _filter(reasons: list[str] | None, ids: list[str] | None, older_than: float | None) -> "Filter":
    from worker.commands.dlq import Filter

    typed = [text.strip() for text in ids or ()]
    instances = tuple(text.lower() if is_uuid(text.lower()) else text for text in typed)
    return Filter(tuple(reasons or ()), instances, older_than)
