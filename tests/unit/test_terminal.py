import signal
import subprocess
import sys

import pytest

from worker.terminal import Terminal, exact_duration, printable, size

ASKER = """
from worker.commands.runtime import execute
from worker.terminal import Terminal

async def ask():
    Terminal().confirm("Delete?")
    return 0

raise SystemExit(execute(ask()))
"""


def test_stored_text_cannot_drive_a_terminal():
    assert printable("a\x1b[2J\n\u202e\udcffї") == "a\\x1b[2J\\n\\u202e\\udcffї"


def test_sizes_and_durations():
    assert [size(n) for n in (0, 1536, 2**20 - 1, 2**41)] == [
        "0 B",
        "1.5 KiB",
        "1.0 MiB",
        "2.0 TiB",
    ]
    durations = [exact_duration(n) for n in (-1, 0.44, 59.7, 5400, 86460)]
    assert durations == ["0s", "0.4s", "1m", "1h 30m", "1d"]


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [("0", "Waiting 0.1s: [the] grace\n"), ("1", "1s left: [the] grace")]
)
async def test_a_wait_is_never_silent(capsys, monkeypatch, is_terminal, shown):
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    await Terminal(as_json=True).wait(0.1, "[the] grace")
    output = capsys.readouterr()
    assert shown in output.err
    assert not output.out


def test_sigterm_ends_a_question():
    argv = [sys.executable, "-c", ASKER]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as asker:
        assert asker.stderr.read(7) == b"Delete?"
        asker.send_signal(signal.SIGTERM)
        assert asker.wait(60) == 130
