import subprocess
import sys

import pytest
from typer.testing import CliRunner

from worker.cli import app
from worker.terminal import printable

COMMANDS = [
    "",
    "run",
    "doctor",
    "inspect",
    "purge",
    "sweep",
    "dlq list",
    "dlq replay",
    "dlq dismiss",
    "migrate",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0
    assert "Examples:\n    bpm-cleanup " in result.output


def test_help_loads_no_client_library():
    script = "import sys, worker.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "worker.cli" in loaded
    assert {"aiokafka", "botocore", "redis", "pydantic"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "missing kafka.bootstrap-servers, redis.url"),
        ("--config nowhere.yaml doctor", "cannot read nowhere.yaml"),
        ("purge --yes", "no ids"),
        ("inspect a *", "argument 2: an instance id is"),
    ],
)
def test_wrong_usage_exits_2_with_one_line(arguments, message):
    result = subprocess.run(
        [sys.executable, "-m", "worker", *arguments.split()], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_stored_text_cannot_drive_a_terminal():
    assert printable("a\x1b[2J\n\u202e\udcffї") == "a\\x1b[2J\\n\\u202e\\udcffї"
