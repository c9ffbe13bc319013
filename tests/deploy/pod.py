"""Plays the kubelet for a rendered container: mounts its volume in a folder, and expands its env."""

import os
import re
import subprocess

from testbed.deployment import COMMAND, Worker

MOUNT = "/etc/bpm-cleanup"


class Pod:
    def __init__(self, spec, config_maps, secrets, folder):
        (self.container,), (volume,) = spec["containers"], spec["volumes"]
        assert self.container["volumeMounts"] == [
            {"name": volume["name"], "mountPath": MOUNT, "readOnly": True}
        ]
        self._folder = folder
        for source in volume["projected"]["sources"]:
            ((kind, reference),) = source.items()
            data = (secrets if kind == "secret" else config_maps).get(reference["name"])
            assert data or reference["optional"], (
                f"the pod would not start without {reference['name']}"
            )
            paths = {item["key"]: item["path"] for item in reference.get("items", ())}
            for key in paths or data if data else ():
                file = folder / paths.get(key, key)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(data[key].replace(MOUNT, str(folder)))
        self._environment = dict(os.environ)
        for variable in self.container["env"]:
            if reference := variable.get("valueFrom", {}).get("configMapKeyRef"):
                value = config_maps[reference["name"]][reference["key"]]
            else:
                value = re.sub(
                    r"\$\((\w+)\)", lambda match: self._environment[match[1]], variable["value"]
                )
            self._environment[variable["name"]] = value.replace(MOUNT, str(folder))

    def start(self, deployment):
        port = deployment.servers.launcher.port()
        environment = self._environment | {"BPM_CLEANUP_HTTP__PORT": str(port)}
        worker = Worker(
            [*COMMAND, *self.container["args"]], self._folder / "config.yaml", port, environment
        )
        deployment.workers.append(worker)
        return worker

    def execute(self, *arguments):
        argv = [*COMMAND, *(arguments or self.container["args"])]
        return subprocess.run(argv, env=self._environment, capture_output=True, text=True)
