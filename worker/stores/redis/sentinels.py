"""Asks the sentinels which node is the master, and whether that is about to change."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from worker.errors import Outage
from worker.settings.model import Redis
from worker.stores.redis.node import Node
from worker.timeouts import Timeouts

Address = tuple[str, int]


class Sentinels:
    def __init__(self, settings: Redis, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._settings, self._name = settings, settings.sentinel.master
        addresses = (node.rpartition(":") for node in settings.sentinel.nodes)
        self._configured = {(host.strip("[]"), int(port)) for host, _, port in addresses}
        self._nodes: dict[Address, Node] = {}

    async def close(self) -> None:
        for node in self._nodes.values():
            await node.close()

    async def master(self) -> Address:
        """The master that every sentinel within reach agrees on, while none of them runs a failover."""
        # Only the sentinel that leads a failover knows that it has begun, and the configured address may
        # be a service in front of several. So the peers are asked too.
        answers = await self._ask(self._configured)
        known = self._configured | await self._peers(answers)
        answers |= await self._ask(known - self._configured, needed=False)
        for gone in self._nodes.keys() - known:
            await self._nodes.pop(gone).close()
        masters = {(view["ip"], int(view["port"])) for view in answers.values()}
        if len(masters) > 1 or any(
            "failover_in_progress" in view["flags"] for view in answers.values()
        ):
            raise Outage("redis", "a failover is in progress")
        return masters.pop()

    async def _ask(
        self, addresses: set[Address], *, needed: bool = True
    ) -> dict[Node, dict[str, str]]:
        answers, outages = {}, []

        async def ask(node: Node) -> None:
            try:
                views = map(_as_dict, await node.command("SENTINEL", "MASTERS"))
                if not (view := next((view for view in views if view["name"] == self._name), None)):
                    raise node.outage(
                        f"watches no master named {self._name!r}: check redis.sentinel.master"
                    )
                answers[node] = view
            except Outage as outage:
                outages.append(outage.cause)

        await asyncio.gather(*(ask(self._node(address)) for address in addresses))
        if needed and not answers:
            raise Outage("redis", "; ".join(f"sentinel {cause}" for cause in sorted(outages)))
        return answers

    async def _peers(self, sentinels: Iterable[Node]) -> set[Address]:
        for sentinel in sentinels:
            with suppress(Outage):
                views = map(_as_dict, await sentinel.command("SENTINEL", "SENTINELS", self._name))
                return {
                    (view["ip"], int(view["port"]))
                    for view in views
                    if "s_down" not in view["flags"]
                }
        return set()

    def _node(self, address: Address) -> Node:
        if address not in self._nodes:
            login = self._settings.sentinel
            self._nodes[address] = Node(
                *address,
                self._settings.tls,
                self._timeouts.sentinel_request,
                username=login.username,
                password=login.secret,
            )
        return self._nodes[address]


def _as_dict(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
