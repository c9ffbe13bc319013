import pytest

from worker.commands.id_file import LARGEST_FILE, read_ids
from worker.errors import BadUsage

A, B = "5f0c2b1e-8d3a-11ef-9c41-0a580a810231", "6a1d3c2f-8d3a-11ef-9c41-0a580a810232"


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f" {A} \r\n\r\n{B.upper()}\r\n{A}\r\n",
        f"{A}\r{B}\r",
        f'\ufeff"proc_inst_id_"\n"{A}"\n"{B}"\n',
        f"id_,proc_inst_id_\n{B},{A}\n{A},{B}\n",
        f'sep=;\nEnded processes;;\n;;\nName;Process Instance ID;Note\n"a, b";{A};"two\nlines"\n;;\nc;{B};\n',
        f"name\tprocessInstanceId\na\t{A}\nb\t{B}\n",
        f"   proc_inst_id_   | n\n-------------------+---\n {A} | 1\n {B} | 2\n(2 rows)\n\n",
        f"{A},,\n{B},,\n",
    ],
)
def test_a_file_as_people_save_it(text):
    assert read_ids(text.encode()) == [A, B]


def test_other_ids_stay_as_written():
    assert read_ids(b"id\n007\nAb-1\n") == ["007", "Ab-1"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"{A}\n*\n", 2),
        (f"{A}\n\n{B[:-3]}\n", 3),
        (f"ids\n{A}\n", 1),
        (f"{A},{B}\n", 1),
        (f"id,id\n{A},{B}\n", 1),
        (f"name,id\na,{A}\nb,\n", 3),
        (f"name,id\na,b,{A}\n", 2),
        ("id\n1.23457E+11\n", 2),
        (f'id\n"{A}\n', 2),
        (f"{A}\nid\n{B}\n", 2),
        (f"name,id\n\udcff,{A}\n", 2),
    ],
)
def test_an_invalid_or_ambiguous_row_is_named(content, line):
    with pytest.raises(BadUsage, match=f"^line {line}: "):
        read_ids(content.encode(errors="surrogateescape"))


def test_an_oversized_file_is_refused():
    with pytest.raises(BadUsage, match="split it"):
        read_ids(bytes(LARGEST_FILE + 1))
