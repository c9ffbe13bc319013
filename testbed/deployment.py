"""A registry on the testbed's servers, and real worker processes that are set up to serve it."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from testbed.bucket import Bucket
from testbed.camunda import Camunda
from testbed.history import History
from testbed.registry import Registry
from testbed.servers import Servers, ceph, redis
from testbed.servers.launcher import HOST

COMMAND = (sys.executable, "-m", "worker")


async def eventually(probe: Callable[[], Any], timeout: float = 60) -> Any:
    """The first true value of `probe`, which may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = probe()
        value = await result if isinstance(result, Awaitable) else result
        if value:
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"still {value!r} after {timeout} s")
        await asyncio.sleep(0.1)


def memory_of(pid: int, *, peak: bool = False) -> float:
    """Resident MiB, now or at the process's peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(map(int, re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status))) / 1024


class Worker:
    def __init__(
        self, argv: Sequence[str], config: Path, port: int, environment: Mapping[str, str]
    ) -> None:
        self.config, self.port, self._log = config, port, config.with_suffix(".log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                argv, stdout=log, stderr=log, env=environment, cwd=config.parent
            )

    @property
    def output(self) -> str:
        return self._log.read_text()

    def logs(self, message: str) -> list[dict[str, Any]]:
        """The lines whose message starts so."""
        lines = self.output.split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"message": "{message}' in line]

    async def get(self, path: str) -> tuple[int, str]:
        with suppress(aiohttp.ClientError, TimeoutError):
            timeout = aiohttp.ClientTimeout(10)
            async with aiohttp.request(
                "GET", f"http://{HOST}:{self.port}{path}", timeout=timeout
            ) as reply:
                return reply.status, await reply.text()
        return 0, ""

    async def ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(
                f"the worker exited with {self.process.returncode}:\n{self.output[-3000:]}"
            )
        return (await self.get("/readyz"))[0] == 200

    async def obstacles(self) -> str:
        """Why it is not ready, apart from starting."""
        status, body = await self.get("/readyz")
        return "; ".join(set(json.loads(body)["obstacles"]) - {"starting"}) if status else ""

    async def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families((await self.get("/metrics"))[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"bpm_cleanup_{name}" and labels.items() <= sample.labels.items()
        )

    def memory(self, *, peak: bool = False) -> float:
        return memory_of(self.process.pid, peak=peak)

    async def stop(self, number: signal.Signals = signal.SIGTERM, timeout: float = 20) -> int:
        self.process.send_signal(number)
        return await self.exit_code(timeout)

    async def exit_code(self, timeout: float = 60) -> int:
        return await asyncio.to_thread(self.process.wait, timeout)


class Deployment:
    def __init__(self, servers: Servers, partitions: int) -> None:
        self.servers, self.name = servers, f"registry-{uuid.uuid4().hex[:8]}"
        self.group, self.dead_letter_topic = f"{self.name}.group", f"{self.name}.DLT"
        self.request_topic = f"{self.name}.requests"
        self.folder = servers.launcher.subfolder(self.name)
        self.registry = Registry(
            History(servers.kafka.address, f"{self.name}.history", partitions),
            lambda: servers.redis.admin,
            Bucket(servers.ceph.endpoint, self.name),
            Camunda(servers.postgres.dsn, self.name),
        )
        self.workers: list[Worker] = []
        self.settings: dict[str, Any] = {
            "kafka.bootstrap-servers": servers.kafka.address,
            "kafka.topic": self.registry.history.topic,
            "kafka.group-id": self.group,
            "kafka.dead-letter-topic": self.dead_letter_topic,
            "kafka.request-topic": self.request_topic,
            "redis.url": f"redis://{servers.redis.address}",
            "redis.username": redis.USER,
            "redis.password": redis.PASSWORD,
            "ceph.http-endpoint": servers.ceph.endpoint,
            "ceph.bucket": self.name,
            "ceph.access-key": ceph.OWNER_KEY,
            "ceph.secret-key": ceph.SECRET_KEY,
            "sweep.schedule": "off",  # or a run that crosses the hour would differ
        }

    def use_engine(self) -> None:
        self.settings["engine.dsn"] = self.registry.camunda.reader_dsn

    def use_redis(self, node: redis.Redis) -> None:
        self.registry.find_redis = lambda: node.admin
        self.registry.items = [item for item in self.registry.items if item.is_object]
        self.settings["redis.url"] = f"redis://{node.address}"

    def use_sentinels(self, group: redis.SentinelGroup) -> None:
        self.use_redis(group.master())
        self.registry.find_redis = lambda: group.master().admin
        self.settings |= {
            "redis.url": None,
            "redis.sentinel.nodes": ",".join(sentinel.address for sentinel in group.sentinels),
            "redis.sentinel.username": redis.SENTINEL_USER,
            "redis.sentinel.password": redis.SENTINEL_PASSWORD,
        }

    def write_config(
        self, changes: Mapping[str, Any] | None = None, file: Path | None = None
    ) -> Path:
        file = file or self.folder / f"{uuid.uuid4().hex[:8]}.yaml"
        file.write_text(yaml.safe_dump(self.settings | dict(changes or {})))
        return file

    def launch(
        self,
        *flags: str,
        settings: Mapping[str, Any] | None = None,
        command: Sequence[str] = COMMAND,
    ) -> Worker:
        config, port = self.write_config(settings), self.servers.launcher.port()
        environment = os.environ | {"BPM_CLEANUP_HTTP__PORT": str(port)}
        self.workers.append(
            Worker([*command, "--config", str(config), "run", *flags], config, port, environment)
        )
        return self.workers[-1]

    async def run(self, *flags: str, settings: Mapping[str, Any] | None = None) -> Worker:
        """A worker that has joined its group."""
        worker = self.launch(*flags, settings=settings)
        await eventually(worker.ready)
        return worker

    async def cli(
        self, *arguments: str, settings: Mapping[str, Any] | None = None, stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        argv = [*COMMAND, "--config", str(self.write_config(settings)), *arguments]
        return await asyncio.to_thread(
            subprocess.run, argv, input=stdin, capture_output=True, text=True
        )

    async def caught_up(self, timeout: float = 90) -> None:
        """Wait until the group has committed the whole history topic."""

        async def no_lag() -> bool:
            return not await self.registry.history.lag(self.group)

        await eventually(no_lag, timeout)

    async def dead_letters(self) -> list[Any]:
        return await self.registry.history.read(self.dead_letter_topic)


@asynccontextmanager
async def deployed(servers: Servers, partitions: int = 15) -> AsyncIterator[Deployment]:
    """A new, empty registry. It takes over the servers' Redis."""
    deployment = Deployment(servers, partitions)
    servers.redis.admin.flushall()
    try:
        await deployment.registry.create()
        yield deployment
    finally:
        for worker in deployment.workers:
            await worker.stop(signal.SIGKILL)
        await deployment.registry.history.close()
