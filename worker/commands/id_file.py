"""Reads instance ids: one a line, or a column of a CSV as psql or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterable

from worker.errors import BadUsage
from worker.rules.ids import InstanceId, is_uuid
from worker.rules.rejections import InvalidId

LARGEST_FILE = 128 * 2**20
_ID_COLUMNS = (("processinstanceid", "procinstid", "instanceid"), ("id",))
_PSQL_TRIMMINGS = re.compile(r"\(\d+ rows?\)|-{3,}[-+]*|sep=.")

_Row = tuple[int, list[str]]


def parse_id(text: str, place: str) -> InstanceId:
    """The engine writes UUIDs in lower case, and spreadsheets do not always leave them so."""
    try:
        return InstanceId(text.lower() if is_uuid(text.lower()) else text)
    except InvalidId as error:
        raise BadUsage(f"{place}: {error}") from None


def read_ids(content: bytes) -> list[InstanceId]:
    if len(content) > LARGEST_FILE:
        raise BadUsage(f"the id file is over {LARGEST_FILE // 2**20} MiB: split it")
    try:
        rows = _rows(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadUsage(f"line {line}: not UTF-8; save the file as `CSV UTF-8`") from None
    column, width, rows = _find_column(rows)
    ids = {}
    for line, cells in rows:
        if any(cells[width:]):
            raise BadUsage(
                f"line {line}: more columns than expected; name the ids' column process_instance_id"
            )
        ids[line] = parse_id(cells[column] if column < len(cells) else "", f"line {line}")
    _refuse_strays(ids)
    return list(dict.fromkeys(ids.values()))


def _rows(text: str) -> list[_Row]:
    lines = text[:4096].splitlines()
    first = next(
        (line for line in lines if _id_column(re.split("[,;\t|]", line)) is not None), text[:4096]
    )
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=max(",;\t|", key=first.count),
        skipinitialspace=True,
        strict=True,
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise BadUsage(f"line {reader.line_num}: not valid CSV: {error}") from None
    return [
        (line, cells)
        for line, cells in rows
        if any(cells) and not _PSQL_TRIMMINGS.fullmatch("".join(cells))
    ]


def _find_column(rows: list[_Row]) -> tuple[int, int, list[_Row]]:
    """The ids' column, the number of columns, and the rows below the header, if there is one."""
    for position, (line, cells) in enumerate(rows):
        if any(is_uuid(cell.lower()) or cell.isdigit() for cell in cells):
            break  # data has begun, so what came before was no title
        if (column := _id_column(cells)) is not None:
            if [_plain(cell) for cell in cells].count(_plain(cells[column])) > 1:
                raise BadUsage(f"line {line}: two columns could hold the ids; remove one")
            return column, len(cells), rows[position + 1 :]
    return 0, 1, rows


def _id_column(cells: Iterable[str]) -> int | None:
    names = [_plain(cell) for cell in cells]
    return next(
        (names.index(name) for known in _ID_COLUMNS for name in known if name in names), None
    )


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _refuse_strays(ids: dict[int, InstanceId]) -> None:
    """Among UUIDs, a word or a number is a heading, a total or a cut-off id."""
    strays = [line for line, instance in ids.items() if not is_uuid(instance)]
    if strays and len(strays) < len(ids):
        raise BadUsage(
            f"line {strays[0]}: not a UUID, unlike other lines; remove it, or, if it is a heading, "
            "name it process_instance_id"
        )
