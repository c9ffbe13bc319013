"""Declares the commands that forbid deletion, and allow it again."""

from typing import Annotated

import typer

from worker.cli.help_pages import argument, command, examples
from worker.cli.launch import execute, invocation, refuse, terminal
from worker.cli.options import EXAMPLE_ID, Config, DryRun, Json, OptionalIds, Yes

app = typer.Typer()
holds = typer.Typer(
    no_args_is_help=True,
    help="Preserve data on order: add, list or release holds.",
    epilog=examples(f'hold add {EXAMPLE_ID} --reason "Court order 12/345"', "hold list"),
)

_LONGEST_TEXT = 1000
_LARGEST_NUMBER = 2**31 - 1
_REASON_HELP = "Why. It stays on record, so leave personal data out."


def _recordable(parameter: typer.CallbackParam, text: str | None) -> str | None:
    """Text that the journal can store and an auditor can read."""
    if text is None:
        return None
    text = " ".join(text.split())
    if not text:
        refuse(f"--{parameter.name} is blank")
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        refuse(f"--{parameter.name} takes up to {_LONGEST_TEXT} printable characters")
    return text


Reason = Annotated[str, typer.Option(metavar="TEXT", callback=_recordable, help=_REASON_HELP)]


@command(
    holds,
    "add",
    f'hold add {EXAMPLE_ID} --reason "Court order 12/345"',
    'hold add --definition issue-licence --reason "Audit of licences"',
)
def add(
    context: typer.Context,
    reason: Reason,
    ids: OptionalIds = None,
    definition: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", callback=_recordable, help="Hold every instance of this definition."
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Keep all data of instances until the hold is released.

    Each ID is a process instance id. A hold covers its whole tree and its start data, whether
    it runs or has ended. The hold's number is printed.
    """
    if not ids and not definition:
        refuse("say what to hold: give instance ids, or --definition KEY")
    from worker.commands import hold

    output = terminal(as_json, dry_run, yes)
    execute(hold.add(invocation(context, config), output, ids or [], definition, reason))


@command(holds, "list", "hold list", "hold list --json")
def list_holds(context: typer.Context, as_json: Json = False, config: Config = None) -> None:
    """Show the holds, and what each is keeping."""
    from worker.commands import hold

    execute(hold.list_holds(invocation(context, config), terminal(as_json)))


@command(holds, "release", "hold release 3", 'hold release 3 --reason "Case closed"')
def release(
    context: typer.Context,
    number: Annotated[int, argument("NUMBER", min=1, max=_LARGEST_NUMBER)],
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", callback=_recordable, help=_REASON_HELP)
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """End a hold, so that the data that it kept is deleted.

    NUMBER is the one that `hold add` printed and `hold list` shows.
    """
    from worker.commands import hold

    output = terminal(as_json, dry_run, yes)
    execute(hold.release(invocation(context, config), output, number, reason))


@command(app, "pause", 'pause --reason "Restoring Redis"')
def pause(
    context: typer.Context,
    reason: Reason,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Stop all deletion, by every replica and command."""
    from worker.commands.pause import pause

    execute(pause(invocation(context, config), terminal(as_json, dry_run, yes), reason))


@command(app, "resume", "resume --dry-run", "resume")
def resume(
    context: typer.Context,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Allow deletion again, after a pause or a mismatch.

    If the journal does not match this registry, this shows what differs, and asks before it
    ties the two anew.
    """
    from worker.commands.pause import resume

    execute(resume(invocation(context, config), terminal(as_json, dry_run, yes)))
