"""Simulated traffic: trees start, their children end, and later their roots."""

import asyncio
import os
import random
from collections import deque

import redis

from testbed.bucket import Bucket
from testbed.camunda import Camunda
from testbed.history import History
from testbed.registry import Registry
from testbed.servers.redis import MASTER_NAME
from testbed.trees import Tree, grow


class Traffic:
    """A seeded stream of simulated processes on one registry."""

    def __init__(self, registry: Registry, seed: int, *, lost_ends: float = 0) -> None:
        """`lost_ends` is the share of trees whose root's end never reaches Kafka."""
        self._registry = registry
        self._rng = random.Random(seed)
        self._lost_ends = lost_ends
        self.running: deque[Tree] = deque()

    async def step(self, trees: int, *, keep_running: int) -> None:
        await self.start(trees)
        await self.end(keep_running=keep_running)

    async def start(self, trees: int) -> None:
        new = [grow(self._rng) for _ in range(trees)]
        await self._registry.start([instance for tree in new for instance in tree])
        self.running += new

    async def end(self, *, keep_running: int) -> None:
        """End some children, abort one end, and end the oldest trees."""
        rng = self._rng
        registry = self._registry
        children = [tree.pop() for tree in self.running if len(tree) > 1 and rng.random() < 0.1]
        survivor = self.running[-1][0]
        await registry.history.publish([(survivor.id, survivor.record("COMPLETED"))], abort=True)
        old = [self.running.popleft() for _ in range(len(self.running) - keep_running)]
        lost = [tree.pop(0) for tree in old if rng.random() < self._lost_ends]
        await registry.end(children + [instance for tree in old for instance in tree])
        await registry.end(lost, announce=False)


async def main() -> None:
    """About ten instances a second, for ever, against the servers of docker-compose.yml."""
    host, _, port = os.environ["SENTINEL"].partition(":")
    master = redis.Sentinel([(host, int(port))]).master_for(MASTER_NAME, decode_responses=True)
    registry = Registry(
        History(os.environ["KAFKA"], "bpm-history-process", 15),
        lambda: master,
        Bucket(os.environ["S3"], "lowcode-file-storage"),
        Camunda(os.environ["POSTGRES"], "camunda"),
    )
    await registry.create()
    # The instances of an earlier run would never end.
    await registry.camunda.execute(
        """TRUNCATE act_ru_execution CASCADE;
        UPDATE act_hi_procinst SET state_ = 'EXTERNALLY_TERMINATED', end_time_ = localtimestamp
        WHERE end_time_ IS NULL"""
    )
    traffic = Traffic(registry, random.getrandbits(32), lost_ends=0.01)
    while True:
        await traffic.step(5, keep_running=300)
        registry.items.clear()  # nobody audits this run
        registry.ended.clear()
        await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
