"""Stands in for `kubectl wait` and `kubectl exec`, which need a node.

It reads the pod, its ConfigMaps and its secrets from the real API server, and runs the command
on this machine.
"""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.deploy.pod import Pod


def install(folder):
    """Returns the variables that put this program in front of kubectl."""
    script = folder / "kubectl"
    script.write_text(
        f"""#!/bin/sh
        case "$2" in
          wait|exec) cd {Path(__file__).parents[2]}; exec {sys.executable} -m {__name__} "$@";;
          *) exec {shutil.which("kubectl")} "$@";;
        esac"""
    )
    script.chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "PODS": str(folder)}


def start(namespace, name, folder):
    argv = ["kubectl", namespace, "get", "pods,configmaps,secrets", "--output=json"]
    found = {"Pod": {}, "ConfigMap": {}, "Secret": {}}
    for item in json.loads(subprocess.check_output(argv))["items"]:
        found[item["kind"]][item["metadata"]["name"]] = item.get("spec") or item["data"]
    secrets = {
        secret: {key: base64.b64decode(value).decode() for key, value in data.items()}
        for secret, data in found["Secret"].items()
    }
    try:
        pod = Pod(found["Pod"][name], found["ConfigMap"], secrets, folder / "mount")
    except LookupError as error:
        sys.exit(str(error))
    (folder / "work").mkdir()
    (folder / "environment").write_text(json.dumps(pod.environment))


def execute(command, folder):
    environment = json.loads((folder / "environment").read_text())
    environment["PYTHONPATH"] = str(Path.cwd())
    if command[0] == "bpm-cleanup":
        command = [sys.executable, "-m", "worker", *command[1:]]
    os.chdir(folder / "work")
    os.execvpe(command[0], command, environment)


def main(namespace, verb, *rest):
    name = next(word for word in rest if word.startswith("pod/")).removeprefix("pod/")
    folder = Path(os.environ["PODS"], name)
    if verb == "wait":
        start(namespace, name, folder)
    else:
        execute(rest[rest.index("--") + 1 :], folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
