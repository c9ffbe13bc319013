"""Finds the Redis master, follows it through failovers, and confirms that work on it will outlive one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from worker.errors import Outage
from worker.retry import Retrier
from worker.settings.model import Redis
from worker.stores.redis.node import Node
from worker.stores.redis.sentinels import Sentinels
from worker.telemetry import Telemetry
from worker.timeouts import Timeouts

_Result = TypeVar("_Result")


class RedisMaster:
    def __init__(
        self, settings: Redis, retrier: Retrier, telemetry: Telemetry, timeouts: Timeouts
    ) -> None:
        self._telemetry = telemetry
        self._timeouts = timeouts
        self._settings, self._retrier = settings, retrier
        self._sentinels = Sentinels(settings, timeouts) if settings.sentinel.nodes else None
        self._node: Node | None = None
        self._finding = asyncio.Lock()

    async def close(self) -> None:
        if self._node:
            await self._node.close()
        if self._sentinels:
            await self._sentinels.close()

    async def call(self, operation: str, work: Callable[[Node], Awaitable[_Result]]) -> _Result:
        """Run `work` on one node from start to end. After any failure it starts over on the master."""

        async def attempt() -> _Result:
            async with self._finding:
                node = self._node = self._node or await self._find()
            try:
                return await work(node)
            except Outage:
                if self._node is node:
                    self._node = None
                await node.close()
                raise

        return await self._retrier.call("redis", operation, attempt)

    async def durably(self, operation: str, work: Callable[[Node], Awaitable[_Result]]) -> _Result:
        """Like `call`, but returns only once whichever node is master next has what this one has now."""

        async def confirmed(node: Node) -> _Result:
            history = _history(node, await node.info())
            result = await work(node)
            await self._await_replicas(node, history)
            # Asked last: a replica that was promoted meanwhile looks just like one that was lost.
            await self._confirm_still_master(node)
            return result

        return await self.call(operation, confirmed)

    async def probe(self) -> dict[str, str]:
        """The master's INFO."""

        async def info(node: Node) -> dict[str, str]:
            await self._confirm_still_master(node)
            _history(node, fields := await node.info())
            return fields

        return await self.call("probe", info)

    async def _find(self) -> Node:
        settings = self._settings
        login = {"username": settings.username, "password": settings.secret}
        if self._sentinels:
            host, port = await self._sentinels.master()
            return Node(host, port, settings.tls, self._timeouts.redis_request, **login)
        url = urlsplit(settings.url.get_secret_value() if settings.url else "")
        login = {
            name: value or unquote(getattr(url, name) or "") or None
            for name, value in login.items()
        }
        tls = (
            settings.tls.model_copy(update={"enabled": True})
            if url.scheme == "rediss"
            else settings.tls
        )
        return Node(
            url.hostname or "",
            url.port or 6379,
            tls,
            self._timeouts.redis_request,
            db=int(url.path[1:] or 0),
            **login,
        )

    async def _await_replicas(self, node: Node, history: tuple[str, str]) -> None:
        # The platform's ACL forbids WAIT, which would also miss deletes made by an earlier try.
        written = None
        while True:
            info = await node.info()
            if _history(node, info) != history:
                raise node.outage("restarted or changed its role during the work")
            written = int(info["master_repl_offset"]) if written is None else written
            replicas = (fields(info[f"slave{n}"]) for n in range(int(info["connected_slaves"])))
            if not any(
                replica["state"] == "online"
                and int(replica["offset"]) < written
                and int(replica["lag"]) <= self._settings.replica_timeout
                for replica in replicas
            ):
                return
            await asyncio.sleep(0.1)

    async def _confirm_still_master(self, node: Node) -> None:
        if self._sentinels and await self._sentinels.master() != (node.host, node.port):
            raise node.outage("is no longer the master")


def fields(line: str) -> dict[str, str]:
    """The parts of an INFO value such as `calls=1,usec=2`."""
    return dict(part.split("=", 1) for part in line.split(",") if part)


def _history(node: Node, info: dict[str, str]) -> tuple[str, str]:
    """What stays the same for as long as scan cursors and replication offsets keep their meaning."""
    if info.get("redis_mode", info.get("server_mode")) != "standalone":
        raise node.outage(
            "is a sentinel or a cluster node: give a master in redis.url, or use redis.sentinel"
        )
    if info["role"] != "master":
        raise node.outage("is a replica, not the master")
    return info["run_id"], info["master_replid"]
