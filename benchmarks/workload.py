"""Backlogs of several shapes, and a way to time any contender on one by watching the stores."""

import asyncio
import random
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from testbed.deployment import Deployment, deployed
from testbed.history import History
from testbed.servers import Servers
from testbed.trees import Instance, give_start_data, new_id, plain


def time_ordered_id(rng: random.Random, number: int) -> str:
    """Camunda's default: version 1, here for ten instances a second."""
    ticks = 0x1EF8D3A5F0C2B1E + number * 1_000_000 + rng.randrange(1_000_000)
    fields = (ticks & 0xFFFFFFFF, ticks >> 32 & 0xFFFF, ticks >> 48, 0x9C, 0x41, 0x0A580A810231)
    return str(uuid.UUID(fields=fields, version=1))


@dataclass(frozen=True)
class Shape:
    ended: int = 20_000
    running: int = 40_000
    files: Callable[[int], int] = lambda number: 2 if number % 10 < 3 else 0
    """How many files the instance with this number has. The ended ones come first."""
    ids: Callable[[random.Random, int], str] = lambda rng, _: new_id(rng)
    engine: bool = False
    replicas: int = 1
    network_delay: float = 0
    running_in_backlog: bool = False


@dataclass
class Workload:
    shape: Shape
    deployment: Deployment
    ended: list[Instance]
    running: list[Instance]
    _refill: int = 0

    async def reset(self, sample: int | None = None) -> list[Instance]:
        """Put back what the last run deleted, switch to an empty topic, and return the instances to end."""
        deployment, registry, old = (
            self.deployment,
            self.deployment.registry,
            self.deployment.registry.history,
        )
        await registry.write(
            [item for instance in self.ended[: self._refill] for item in instance.items]
        )
        await old.close()
        registry.history = History(old.address, f"history-{uuid.uuid4()}", len(old.partitions))
        await registry.history.create()
        deployment.group = f"group-{uuid.uuid4()}"
        deployment.settings |= {
            "kafka.topic": registry.history.topic,
            "kafka.group-id": deployment.group,
        }
        ending = self.ended[:sample]
        registry.ended, self._refill = {instance.id for instance in ending}, len(ending)
        return ending

    async def release(
        self, ending: list[Instance], *, unindexed: bool = True
    ) -> tuple[float, float]:
        """Commit the backlog at once. Returns that moment, and the seconds until its data is gone."""
        registry = self.deployment.registry
        items = [item for instance in ending for item in instance.items]
        doomed = len(ending) + sum(
            not i.is_object and bool(unindexed or i.indexed_under) for i in items
        )
        keys_left = registry.redis.dbsize() - doomed
        objects_left = registry.bucket.count() - sum(item.is_object for item in items)
        starts = (self.running if self.shape.running_in_backlog else []) + ending
        records = [(i.id, i.record(state)) for i in starts for state in ("ACTIVE", "ACTIVE", None)]
        async with registry.history.transaction(
            records + [(i.id, i.record("COMPLETED")) for i in ending]
        ):
            await asyncio.sleep(1)  # the broker finishes its own work first
            started = time.monotonic()
        while True:
            keys, objects = registry.redis.dbsize(), await asyncio.to_thread(registry.bucket.count)
            if keys <= keys_left and objects <= objects_left:
                break
            # Seldom while much is left, so that watching takes little from the contender.
            await asyncio.sleep(
                min(0.3, 0.002 + (keys - keys_left) / 500_000 + (objects - objects_left) / 10_000)
            )
        return started, time.monotonic() - started

    async def check(self, may_leave: Callable[[str], bool] = lambda _: False) -> None:
        audit = await self.deployment.registry.audit()
        if audit.lost or not all(map(may_leave, audit.left)):
            raise AssertionError(f"wrong outcome: {audit}")


@asynccontextmanager
async def seeded(servers: Servers, shape: Shape) -> AsyncIterator[Workload]:
    rng, total = random.Random(1), shape.ended + shape.running
    order = rng.sample(range(total), total)  # ended and running ids are mixed, whatever their form
    instances = [
        plain(rng, files=shape.files(n), instance_id=shape.ids(rng, order[n])) for n in range(total)
    ]
    ended, running = instances[: shape.ended], instances[shape.ended :]
    async with deployed(servers) as deployment:
        if shape.engine:
            deployment.use_engine()
            await deployment.registry.camunda.start(
                [give_start_data(rng, instance) for instance in running]
            )
            await deployment.registry.camunda.execute("ANALYZE")
        await deployment.registry.store([item for instance in instances for item in instance.items])
        yield Workload(shape, deployment, ended, running)
