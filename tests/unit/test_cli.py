import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from worker.cli import app

COMMANDS = [
    "",
    "run",
    "doctor",
    "inspect",
    "purge",
    "sweep",
    "dlq",
    "dlq list",
    "dlq replay",
    "dlq dismiss",
    "migrate",
    "report",
    "usage",
    "hold",
    "hold add",
    "hold list",
    "hold release",
    "pause",
    "resume",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    result = CliRunner().invoke(app, [*command.split(), "--help"])
    assert result.exit_code == 0
    assert "Examples:\n    bpm-cleanup " in result.output
    assert not re.search(r"[{<]|\.\.\.\]?\.\.\.", result.output)
    assert command in ("dlq", "hold") or "--config FILE" in result.output


def test_help_loads_no_client_library():
    script = "import sys, worker.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "worker.cli" in loaded
    assert {"aiokafka", "botocore", "redis", "pydantic", "asyncpg", "rich", "jinja2"}.isdisjoint(
        loaded
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run", "missing kafka.bootstrap-servers, redis.url"),
        ("--config nowhere.yaml doctor", "cannot read nowhere.yaml"),
        ("--config other.yaml dlq list --config nowhere.yaml", "cannot read nowhere.yaml"),
        ("sweep --force", "write a plan with --plan-out FILE"),
        ("sweep --plan-out a --apply b", "not both"),
        ("hold add --reason order", "say what to hold"),
        ("pause --reason=", "--reason is blank"),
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


def test_the_shell_completes_commands_options_and_reasons():
    def complete(line):
        environment = {
            "_BPM_CLEANUP_COMPLETE": "complete_bash",
            "COMP_WORDS": f"bpm-cleanup {line}",
            "COMP_CWORD": str(len(line.split())),
        }
        return CliRunner().invoke(app, env=environment).output.split()

    assert complete("sw") == ["sweep"]
    assert complete("purge --fr") == ["--from"]
    assert complete("dlq list --reason cle") == ["cleanup_failed"]
