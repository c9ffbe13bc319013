"""Builds Engine.java, runs it, and talks to it."""

import fcntl
import hashlib
import json
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from testbed.servers.jars import CACHE
from testbed.servers.launcher import Launcher

_SOURCES = Path(__file__).parent
_OPTIONS = (
    "-Xmx512m",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Dfile.encoding=UTF-8",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)

Message = dict[str, Any]


class Jvm:
    """The engine's process. It serves one registry at a time: the last that it connected to."""

    def __init__(self, launcher: Launcher) -> None:
        self._log = launcher.subfolder("engine") / "log"
        self._one_order = threading.Lock()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["java", *_OPTIONS, "-cp", _class_path(), "Engine"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                start_new_session=True,
            )
        launcher.stack.callback(self._stop)

    def run(self, order: Mapping[str, Any], serve: Callable[[Message], Message]) -> Any:
        """The order's result. `serve` replies to each service task that the order reaches."""
        with self._one_order:
            answer = self._exchange(order)
            while "service" in answer:
                answer = self._exchange(serve(answer))
        if "error" in answer:
            raise RuntimeError(f"Camunda refused `{order['order']}`: {answer['error']}")
        return answer["result"]

    def _exchange(self, message: Mapping[str, Any]) -> Message:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(message), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"Camunda exited:\n{self._log.read_text()[-3000:]}")
        return dict(json.loads(line))

    def _stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def _class_path() -> str:
    """Fetches the libraries and compiles the class, once for each version of the sources."""
    pom = _SOURCES / "pom.xml"
    source = _SOURCES / "Engine.java"
    libraries = CACHE / f"engine-libraries-{_digest(pom)}"
    classes = libraries / f"classes-{_digest(source)}"
    classes.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (libraries / "complete").exists():
            print(f"Fetching Camunda with Maven into {libraries}", flush=True)
            shutil.copy(pom, libraries)
            goal = ["dependency:copy-dependencies", "-DoutputDirectory=."]
            _build(libraries, ["mvn", "--quiet", "--batch-mode", *goal])
        if not (classes / "complete").exists():
            _build(classes, ["javac", "-proc:none", "-cp", "../*", "-d", ".", str(source)])
    return f"{classes}:{libraries}/*"


def _build(folder: Path, command: list[str]) -> None:
    subprocess.run(command, cwd=folder, check=True)
    (folder / "complete").touch()


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:12]
