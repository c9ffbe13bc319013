"""`bpm-cleanup` itself, and the options that come before a command."""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli.help_pages import examples
from worker.invocation import Invocation
from worker.timeouts import Timeouts


def new_app() -> typer.Typer:
    app = typer.Typer(
        name="bpm-cleanup",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they print local variables, secrets among them
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    epilog = examples("doctor --config config.yaml", "run --config config.yaml --dry-run")
    app.callback(epilog=epilog)(_main)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("bpm-cleanup-worker"))
        raise typer.Exit


def _main(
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
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Delete the Redis keys and Ceph objects of ended Camunda processes.

    Exit codes: 0 success, 1 a failure or refusal, 2 wrong usage or settings.
    """
    context.obj = Invocation(config, context.obj or Timeouts())
