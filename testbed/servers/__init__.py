"""The four real servers, started together on free loopback ports."""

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


@dataclass(frozen=True)
class Servers:
    launcher: Launcher
    authority: Authority
    kafka: Kafka
    ceph: Ceph
    postgres: Postgres
    redis: Redis


@contextmanager
def launching() -> Iterator[Launcher]:
    """A launcher whose processes and files are gone when the block ends."""
    with tempfile.TemporaryDirectory(prefix="testbed-") as folder, ExitStack() as stack:
        Path(folder).chmod(0o755)  # PostgreSQL may run as another user
        yield Launcher(Path(folder), stack)


@contextmanager
def running_servers() -> Iterator[Servers]:
    with launching() as launcher, ThreadPoolExecutor() as pool:
        authority = Authority(launcher.subfolder("certificates"))
        kafka = pool.submit(Kafka, launcher, authority)
        ceph = pool.submit(Ceph, launcher, authority)
        postgres, redis = Postgres(launcher), data_node(launcher)
        yield Servers(launcher, authority, kafka.result(), ceph.result(), postgres, redis)
