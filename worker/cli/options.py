"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.help_pages import argument

EXAMPLE_ID = "5f0c2b1e-8d3a-11ef-9c41-0a580a810231"


def parse_duration(text: str) -> float:
    from worker.settings.values import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="YAML settings.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")
]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask. Needed where there is no terminal.")
]
Grace = Annotated[
    float | None,
    typer.Option(
        parser=parse_duration,
        metavar="DURATION",
        help="Wait before asking the engine. [default: sweep.grace]",
    ),
]
OptionalIds = Annotated[list[str] | None, argument("[ID...]")]
