"""Runs one `bpm-cleanup` command with a release's settings, in a pod of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.fleet.files import Files
from scripts.fleet.tools import Failure, output_of

_TEMPLATE = "app.kubernetes.io/name=bpm-cleanup-worker,app.kubernetes.io/component=console"
_START_TIMEOUT = "120s"


@dataclass(frozen=True)
class Console:
    """A waiting pod that has the settings and the secrets of one registry's release."""

    namespace: str
    pod: str

    def run(self, arguments: Sequence[str]) -> int:
        """Run a command as if it were local: on this terminal, and with this machine's files."""
        files = Files.named_in(arguments)
        for name, path in files.inputs.items():
            self._upload(path, name)
        # A terminal mixes standard error into the output, so a redirected command gets none.
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        flags = ["--stdin", "--tty"] if terminal else ["--stdin"]
        code = subprocess.run(self._exec(["bpm-cleanup", *files.arguments], flags)).returncode
        # A command can write its file and still report a failure.
        written = output_of(*self._exec(["ls"])).splitlines() if files.outputs else []
        for name, path in files.outputs.items():
            if name in written:
                self._download(name, path)
        return code

    def ask(self, arguments: Sequence[str]) -> dict[str, Any]:
        """What a command prints with `--json`, even if it then reports a failure."""
        argv = self._exec(["bpm-cleanup", *arguments, "--json"])
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        try:
            document: dict[str, Any] = json.loads(result.stdout)
        except ValueError:
            raise Failure(result.stderr.strip() or "the command printed no JSON") from None
        return document

    def _upload(self, path: Path, name: str) -> None:
        with path.open("rb") as file:
            argv = self._exec(["dd", f"of={name}", "status=none"], ["--stdin"])
            if subprocess.run(argv, stdin=file).returncode:
                raise Failure(f"cannot copy {path} to the pod")

    def _download(self, name: str, path: Path) -> None:
        with path.open("wb") as file:
            if subprocess.run(self._exec(["cat", "--", name]), stdout=file).returncode:
                raise Failure(f"cannot copy {name} from the pod, so {path} is incomplete")

    def _exec(self, command: Sequence[str], flags: Sequence[str] = ()) -> list[str]:
        return [
            "kubectl",
            f"--namespace={self.namespace}",
            "exec",
            *flags,
            self.pod,
            "--",
            *command,
        ]


@contextmanager
def console_in(namespace: str) -> Iterator[Console]:
    """A new console, which is deleted when the block ends."""
    kubectl = ("kubectl", f"--namespace={namespace}")
    found = output_of(*kubectl, "get", "configmaps", f"--selector={_TEMPLATE}", "--output=json")
    templates = json.loads(found)["items"]
    if not templates:
        raise Failure(f"namespace {namespace} has no release with a console: install or upgrade it")
    if len(templates) > 1:
        raise Failure(f"namespace {namespace} has several releases: keep one")
    manifest = templates[0]["data"]["pod.yaml"]
    pod = output_of(*kubectl, "create", "--filename=-", "--output=name", stdin=manifest).strip()
    try:
        _wait_until_running(kubectl, pod)
        yield Console(namespace, pod)
    finally:
        output_of(*kubectl, "delete", pod, "--wait=false", "--ignore-not-found")


def _wait_until_running(kubectl: Sequence[str], pod: str) -> None:
    try:
        output_of(*kubectl, "wait", pod, "--for=condition=Ready", f"--timeout={_START_TIMEOUT}")
    except Failure as failure:
        # The pod is about to go, and only its events say what it lacked.
        selector = f"--field-selector=involvedObject.name={pod.removeprefix('pod/')},type=Warning"
        events = json.loads(output_of(*kubectl, "get", "events", selector, "--output=json"))
        causes = [event["message"] for event in events["items"]] or [str(failure)]
        raise Failure(f"the console did not start: {'; '.join(causes)}") from None
