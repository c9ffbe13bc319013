"""What a master's INFO says about its replicas, and which of them a commit must wait for."""

import re
import time
from typing import Literal

import msgspec

from worker.stores.redis.node import Node


class Replica(msgspec.Struct, frozen=True):
    """One `slaveN` line of INFO."""

    ip: str
    port: int
    state: str
    offset: int
    lag: int
    """Seconds since it last spoke."""

    def __str__(self) -> str:
        return f"replica {self.ip}:{self.port}"


class Replication(msgspec.Struct, frozen=True):
    """The replication state of a master."""

    role: Literal["master"]
    run_id: str
    master_replid: str
    master_repl_offset: int
    replicas: list[Replica]
    """Those that are online. INFO may count others for which it has no line."""

    @property
    def history(self) -> tuple[str, str]:
        """The same for as long as scan cursors and replication offsets keep their meaning."""
        return self.run_id, self.master_replid


class LaggingReplicas:
    """Tells replicas that are catching up from those that are silent or stuck."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._behind_since: dict[tuple[str, int, int], float] = {}

    def sort(self, state: Replication, written: int) -> tuple[list[Replica], list[Replica]]:
        """Of the replicas that lack `written`: those worth waiting for, and those lost."""
        now = time.monotonic()
        places = {(replica.ip, replica.port, replica.offset): replica for replica in state.replicas}
        # Kept between calls, so that a stuck replica costs one timeout and not one for each call.
        self._behind_since = {at: since for at, since in self._behind_since.items() if at in places}
        awaited: list[Replica] = []
        lost: list[Replica] = []
        for place, replica in places.items():
            if replica.offset < written:
                stuck_for = now - self._behind_since.setdefault(place, now)
                (lost if max(stuck_for, replica.lag) > self._timeout else awaited).append(replica)
        return awaited, lost


def replication(node: Node, info: dict[str, str]) -> Replication:
    """Raises Outage unless the node is a master."""
    if info.get("redis_mode", info.get("server_mode")) in ("sentinel", "cluster"):
        raise node.outage(
            "is a sentinel or a cluster node: give a master in redis.url, or use redis.sentinel"
        )
    if info.get("role") == "slave":
        raise node.outage("is a replica, not the master")
    lines = [_fields(line) for name, line in info.items() if re.fullmatch(r"slave\d+", name)]
    online = [line for line in lines if line.get("state", "online") == "online"]
    return node.shaped({**info, "replicas": online}, Replication, "INFO")


def _fields(line: str) -> dict[str, str]:
    """The parts of an INFO value such as `calls=1,usec=2`."""
    return dict(part.split("=", 1) for part in line.split(",") if "=" in part)
