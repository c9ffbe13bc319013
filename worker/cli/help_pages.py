"""The look of `--help`."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand

_Function = Callable[..., None]


class _PlainUsage(TyperCommand):
    """Shows each argument as its metavar, without the braces and types that Typer adds."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if isinstance(param, TyperArgument)]
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]


def argument(metavar: str, **options: Any) -> Any:
    """An argument that the usage line shows and the command's own text explains."""
    return typer.Argument(metavar=metavar, hidden=True, **options)


def examples(*lines: str) -> str:
    # \b keeps the lines from being wrapped into a paragraph.
    return "\b\nExamples:\n" + "\n".join(f"  bpm-cleanup {line}" for line in lines)


def command(app: typer.Typer, name: str, *lines: str) -> Callable[[_Function], _Function]:
    """Declares a command whose help ends in these examples."""
    return app.command(name, cls=_PlainUsage, epilog=examples(*lines))
