"""Opens the files that commands are given. `-` is standard input or output."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO, TextIO

from worker.errors import BadUsage


def is_stream(file: Path) -> bool:
    return str(file) == "-"


@contextmanager
def reading(file: Path) -> Iterator[BinaryIO]:
    try:
        with nullcontext(sys.stdin.buffer) if is_stream(file) else file.open("rb") as stream:
            yield stream
    except OSError as error:
        raise BadUsage(f"cannot read {file}: {error.strerror}") from None


@contextmanager
def writing(file: Path) -> Iterator[TextIO]:
    try:
        opened = nullcontext(sys.stdout) if is_stream(file) else file.open("w", encoding="utf-8")
    except OSError as error:
        raise BadUsage(f"cannot write {file}: {error.strerror}") from None
    with opened as stream:
        yield stream
