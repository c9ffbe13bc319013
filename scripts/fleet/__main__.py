"""The command line."""

import argparse
import json
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from scripts.fleet import releases, tables
from scripts.fleet.console import console_in
from scripts.fleet.tools import Failure

_Result = TypeVar("_Result")
# Each console takes a worker's memory, and the registries share one Ceph.
_AT_ONCE = 4


def main() -> int:
    options = _parser().parse_args()
    # So that a console is deleted on SIGTERM as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code: int = options.action(options)
    except (Failure, OSError) as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deploy/fleet",
        description="Work with the registries in deploy/registries.yaml, or in $REGISTRIES.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def across(name: str, action: Callable[[Any], int], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("only", nargs="*", metavar="REGISTRY", help="default: all")
        command.set_defaults(action=action)
        return command

    across("diff", _diff, "Show what `helmfile sync` would change.")
    doctor = across("doctor", _doctor, "Check each registry's connections and permissions.")
    report = across("report", _report, "Count what ended, was erased, waits and is held.")
    report.add_argument("--from", dest="start", metavar="DATE", help="default: 30 days ago")
    report.add_argument("--to", dest="end", metavar="DATE", help="default: now")
    for command in (doctor, report):
        command.add_argument("--json", action="store_true", help="print each registry's answer")

    summary = "Run any bpm-cleanup command in one registry. It needs no running worker."
    execute = commands.add_parser("exec", help=summary, description=summary)
    execute.add_argument("namespace", metavar="REGISTRY", help="its namespace")
    execute.add_argument("command", nargs=argparse.REMAINDER, help="such as: hold list")
    execute.set_defaults(action=_exec)
    return parser


def _exec(options: argparse.Namespace) -> int:
    with console_in(options.namespace) as console:
        return console.run(options.command or ["--help"])


def _diff(options: argparse.Namespace) -> int:
    for namespace, lines in _for_each(options.only, releases.changes).items():
        print("\n".join(lines) or f"{namespace}: no change")
    return 0


def _doctor(options: argparse.Namespace) -> int:
    answers = _ask_each(options.only, ["doctor"])
    _show(options, answers, tables.doctor_rows)
    return 0 if all(answer.get("ok") for answer in answers.values()) else 1


def _report(options: argparse.Namespace) -> int:
    arguments = ["report"]
    if options.start:
        arguments.append(f"--from={options.start}")
    if options.end:
        arguments.append(f"--to={options.end}")
    answers = _ask_each(options.only, arguments)
    _show(options, answers, tables.report_rows)
    return 1 if any("error" in answer for answer in answers.values()) else 0


def _ask_each(only: Sequence[str], arguments: Sequence[str]) -> tables.Answers:
    def ask(namespace: str) -> dict[str, Any]:
        try:
            with console_in(namespace) as console:
                return console.ask(arguments)
        except Failure as failure:
            return {"error": str(failure)}

    return _for_each(only, ask)


def _for_each(only: Sequence[str], work: Callable[[str], _Result]) -> dict[str, _Result]:
    namespaces = releases.namespaces(only)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(namespaces, pool.map(work, namespaces), strict=True))


def _show(
    options: argparse.Namespace,
    answers: tables.Answers,
    rows_of: Callable[[tables.Answers], list[tables.Row]],
) -> None:
    if options.json:
        print(json.dumps({"registries": answers}, indent=2))
    else:
        print(tables.render(rows_of(answers)))


if __name__ == "__main__":
    sys.exit(main())
