"""Redis, alone or as a master with replicas behind three sentinels."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from testbed.servers.certificates import Authority
from testbed.servers.launcher import HOST, Command, Daemon, Launcher

IMAGE = "redis:8.10.2-alpine3.23"
MASTER_NAME = "mymaster"
ADMIN_PASSWORD = "admin-secret"
USER, PASSWORD = "bpm-cleanup", "redis-secret"
SENTINEL_USER, SENTINEL_PASSWORD = "bpm-cleanup-sentinel", "sentinel-secret"

_KEYS = "~bpm-form-submissions* ~bpm-message-payloads*"
PLATFORM_ACL = f"{_KEYS} +@read +@write -@dangerous +info"
LEAST_ACL = f"{_KEYS} +scan +sscan +exists +sismember +unlink +srem +sadd +info +memory|usage"
SENTINEL_ACL = "+sentinel|masters +sentinel|sentinels"


class Redis:
    """One data node or sentinel. `admin` is a client with every permission."""

    def __init__(
        self, launcher: Launcher, lines: Sequence[str], tls: Authority | None = None, *flags: str
    ) -> None:
        self.port = launcher.port()
        self.address = f"{HOST}:{self.port}"
        folder = launcher.subfolder(f"redis-{self.port}")
        listener = [f"port {self.port}"]
        if tls:
            listener = [
                "port 0",
                f"tls-port {self.port}",
                "tls-replication yes",
                "tls-auth-clients no",
            ]
            listener += [f"tls-cert-file {tls.server.cert}", f"tls-key-file {tls.server.key}"]
            listener += [f"tls-ca-cert-file {tls.ca}"]
        conf = folder / "redis.conf"
        conf.write_text(
            "\n".join([f"bind {HOST}", f"requirepass {ADMIN_PASSWORD}", *listener, *lines, ""])
        )
        self.admin: Any = redis.Redis(
            HOST,
            self.port,
            password=ADMIN_PASSWORD,
            decode_responses=True,
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            ssl=bool(tls),
            ssl_ca_certs=str(tls.ca) if tls else None,
        )
        launcher.stack.callback(self.admin.close)
        command = Command(IMAGE, ["redis-server", conf, *flags], folder / "log")
        self.daemon = Daemon(launcher, command, self._answers)

    def _answers(self) -> bool:
        with suppress(redis.RedisError):
            return bool(self.admin.ping())
        return False


def data_node(
    launcher: Launcher, *lines: str, tls: Authority | None = None, acl: str = LEAST_ACL
) -> Redis:
    common = ['save ""', f"masterauth {ADMIN_PASSWORD}", "repl-diskless-sync-delay 0"]
    return Redis(launcher, [*common, f"user {USER} on >{PASSWORD} {acl}", *lines], tls)


class SentinelGroup:
    def __init__(
        self, launcher: Launcher, replicas: int, *lines: str, tls: Authority | None = None
    ) -> None:
        first = data_node(launcher, *lines, tls=tls, acl=PLATFORM_ACL)
        follow = f"replicaof {HOST} {first.port}"
        self.nodes = [first]
        self.nodes += [
            data_node(launcher, *lines, follow, tls=tls, acl=PLATFORM_ACL) for _ in range(replicas)
        ]
        while not self._replicas_online():
            time.sleep(0.05)
        watch = [
            f"sentinel monitor {MASTER_NAME} {HOST} {first.port} 2",
            f"sentinel auth-pass {MASTER_NAME} {ADMIN_PASSWORD}",
            f"sentinel down-after-milliseconds {MASTER_NAME} 2000",
            f"sentinel failover-timeout {MASTER_NAME} 5000",
            f"user {SENTINEL_USER} on >{SENTINEL_PASSWORD} {SENTINEL_ACL}",
        ]
        self.sentinels = [Redis(launcher, watch, tls, "--sentinel") for _ in range(3)]
        self.settle()

    def master(self) -> Redis:
        """The node that the sentinel with the newest configuration names."""
        newest = max(self._views(), key=lambda view: view["config-epoch"])
        return next(node for node in self.nodes if node.port == newest["port"])

    def fail_over(self) -> None:
        """Ask for a failover through the last sentinel, and return once it has promoted a replica."""
        old, deadline = self.master(), time.monotonic() + 90
        while self.master() is old:
            with suppress(redis.ResponseError):  # already in progress, or no replica is fit yet
                self.sentinels[-1].admin.execute_command("SENTINEL", "FAILOVER", MASTER_NAME)
            _pause_before(deadline)

    def settle(self) -> None:
        """Wait until every replica follows the master and every sentinel knows the others."""
        deadline = time.monotonic() + 90
        while True:
            master, views = self.master(), self._views()
            expected = (master.port, 2, len(self.nodes) - 1, "master")
            fields = ("port", "num-other-sentinels", "num-slaves", "flags")
            if all(
                tuple(map(view.get, fields)) == expected for view in views
            ) and self._replicas_online(master):
                return
            _pause_before(deadline)

    def _views(self) -> list[dict[str, Any]]:
        return [sentinel.admin.sentinel_masters()[MASTER_NAME] for sentinel in self.sentinels]

    def _replicas_online(self, master: Redis | None = None) -> bool:
        info = (master or self.nodes[0]).admin.info("replication")
        replicas = [info.get(f"slave{n}", {}) for n in range(len(self.nodes) - 1)]
        return all(replica.get("state") == "online" for replica in replicas)


def _pause_before(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError("the sentinels did not agree in time")
    time.sleep(0.1)
