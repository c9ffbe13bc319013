"""Turns each registry's answer into rows of one table."""

from collections.abc import Sequence
from typing import Any

Row = Sequence[str | int]
Answers = dict[str, dict[str, Any]]
"""By registry: a command's JSON, or `error` if it gave none."""

_COUNTS = ("ended", "erased", "waiting", "held")


def doctor_rows(answers: Answers) -> list[Row]:
    """A row for each warning and failure, or one for a registry that has neither."""
    rows: list[Row] = [("Registry", "Result", "Check", "Detail")]
    for registry, answer in answers.items():
        if "error" in answer:
            rows.append((registry, "fail", "command", answer["error"]))
            continue
        findings = [check for check in answer["checks"] if check["status"] != "ok"]
        for finding in findings:
            rows.append((registry, finding["status"], finding["check"], finding["detail"]))
        if not findings:
            rows.append((registry, "ok", "all", ""))
    return rows


def report_rows(answers: Answers) -> list[Row]:
    """A row for each registry, with its definitions added up, and a total."""
    rows: list[Row] = [("Registry", *(name.title() for name in _COUNTS), "")]
    everything = []
    for registry, answer in answers.items():
        if "error" in answer:
            rows.append((registry, *("" for _ in _COUNTS), f"failed: {answer['error']}"))
        else:
            rows.append((registry, *_sums(answer["definitions"]), ""))
            everything += answer["definitions"]
    incomplete = any("error" in answer for answer in answers.values())
    rows.append(("Total", *_sums(everything), "without the failed" if incomplete else ""))
    return rows


def render(rows: Sequence[Row]) -> str:
    columns = [_padded(column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _sums(definitions: Sequence[dict[str, Any]]) -> list[int]:
    return [sum(definition[name] for definition in definitions) for name in _COUNTS]


def _padded(column: Row) -> list[str]:
    texts = [f"{cell:,}" if isinstance(cell, int) else _one_line(cell) for cell in column]
    width = max(map(len, texts))
    numeric = any(isinstance(cell, int) for cell in column)
    return [text.rjust(width) if numeric else text.ljust(width) for text in texts]


def _one_line(text: str) -> str:
    """Text from a store must not reach the terminal as an escape sequence."""
    words = " ".join(text.split())
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in words)
