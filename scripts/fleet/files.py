"""Finds the files that a command line names, which have to travel to or from the pod."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from scripts.fleet.tools import Failure

# By command, as `report --from` takes a date.
_INPUTS = {"purge": ("--from",), "sweep": ("--apply",)}
_OUTPUTS = ("--plan-out", "--html", "--csv")


@dataclass(frozen=True)
class Files:
    """A command line for the pod, and the local file behind each name in it."""

    arguments: list[str]
    inputs: dict[str, Path]
    outputs: dict[str, Path]

    @classmethod
    def named_in(cls, arguments: Sequence[str]) -> Self:
        input_options = _INPUTS.get(arguments[0], ())
        words = _split_options(arguments, (*input_options, *_OUTPUTS))
        files = cls([], {}, {})
        for previous, word in zip(["", *words], words, strict=False):
            if word == "-" or previous not in (*input_options, *_OUTPUTS):
                files.arguments.append(word)
                continue
            path = Path(word)
            if path.name in files.inputs | files.outputs:
                raise Failure(f"two files are named {path.name}: rename one")
            if previous in input_options:
                files.inputs[path.name] = path
            elif path.parent.is_dir():
                files.outputs[path.name] = path
            else:
                raise Failure(f"cannot write {path}: its folder does not exist")
            files.arguments.append(path.name)
        return files


def _split_options(arguments: Sequence[str], options: Sequence[str]) -> list[str]:
    """Turns `--html=FILE` into `--html FILE`."""
    words = []
    for argument in arguments:
        option, equals, value = argument.partition("=")
        words += [option, value] if equals and option in options else [argument]
    return words
