"""The four real servers, started together on free loopback ports."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed.servers.ceph import Ceph
from testbed.servers.certificates import Authority
from testbed.servers.kafka import Kafka
from testbed.servers.launcher import Launcher
from testbed.servers.postgres import Postgres
from testbed.servers.redis import Redis, data_node

SHARED = "TESTBED_SERVERS"
"""The environment variable that names the file which `Servers.share` wrote."""


@dataclass(frozen=True)
class Servers:
    """Everything that a registry runs on."""

    launcher: Launcher
    authority: Authority
    kafka: Kafka
    ceph: Ceph
    postgres: Postgres
    redis: Redis

    def share(self) -> Path:
        """Describe these servers in a file, for `shared_servers` in other processes."""
        file = self.launcher.folder / "servers.pickle"
        file.write_bytes(pickle.dumps((self.authority, self.kafka, self.ceph, self.postgres)))
        return file


@contextmanager
def launching() -> Iterator[Launcher]:
    """A launcher whose processes and files are gone when the block ends."""
    with tempfile.TemporaryDirectory(prefix="testbed-") as folder, ExitStack() as stack:
        Path(folder).chmod(0o755)  # PostgreSQL may run as another user
        yield Launcher(Path(folder), stack)


@contextmanager
def running_servers(*, gateway_cache: bool = True) -> Iterator[Servers]:
    """New servers, which nobody else uses."""
    with launching() as launcher, ThreadPoolExecutor() as pool:
        authority = Authority(launcher.subfolder("certificates"))
        kafka = pool.submit(Kafka, launcher, authority)
        ceph = pool.submit(Ceph, launcher, authority, cache=gateway_cache)
        postgres = Postgres(launcher)
        redis = data_node(launcher)
        yield Servers(launcher, authority, kafka.result(), ceph.result(), postgres, redis)


@contextmanager
def shared_servers() -> Iterator[Servers]:
    """The servers that TESTBED_SERVERS names, or else new ones.

    Redis is always new: registries differ in topic, bucket and database, but not in key names.
    """
    if not os.environ.get(SHARED):
        with running_servers() as servers:
            yield servers
        return
    file = Path(os.environ[SHARED])
    if not file.exists():
        raise RuntimeError(f"The servers in {SHARED} have stopped. Unset it, or `make servers`.")
    authority, kafka, ceph, postgres = pickle.loads(file.read_bytes())
    with launching() as launcher:
        if launcher.platform_versions != kafka.platform_version:
            raise RuntimeError(f"The servers in {SHARED} were started for other TESTBED_VERSIONS.")
        yield Servers(launcher, authority, kafka, ceph, postgres, data_node(launcher))
