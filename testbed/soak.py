"""`make soak`: three workers, a seeded schedule of faults, and an audit of the stores at the end."""

import argparse
import asyncio
import random
import signal
from collections.abc import Awaitable, Callable
from functools import partial

from testbed.deployment import Deployment, deployed, eventually
from testbed.script import run_script
from testbed.servers import Servers
from testbed.servers.launcher import Daemon
from testbed.servers.redis import SentinelGroup
from testbed.traffic import Traffic

_TREES_PER_ROUND = 1500
_UNREADABLE = b"unreadable"
_FLAT = 1.2
"""The most that a worker's memory may grow from the first half of the run to the second."""


class Faults:
    def __init__(self, deployment: Deployment, redis: SentinelGroup, rng: random.Random) -> None:
        self._deployment, self._redis, self._rng = deployment, redis, rng
        self.workers = [deployment.launch() for _ in range(3)]
        """The first is never restarted, so that a leak would show in it."""
        self._deck: list[tuple[str, Callable[[], Awaitable[None]]]] = []

    async def strike(self) -> str:
        """Inject the next fault, and undo it. Every kind comes up once before any comes up again."""
        self._deck = self._deck or self._shuffled()
        name, fault = self._deck.pop()
        await asyncio.sleep(self._rng.uniform(0, 0.7))
        await fault()
        await asyncio.to_thread(self._redis.settle)
        await self._deployment.registry.history.close()  # its broker may have been restarted
        return name

    def _shuffled(self) -> list[tuple[str, Callable[[], Awaitable[None]]]]:
        servers = self._deployment.servers
        faults: dict[str, Callable[[], Awaitable[None]]] = {
            "worker killed": partial(self._replace_worker, signal.SIGKILL),
            "worker stopped": partial(self._replace_worker, signal.SIGTERM),
            "Redis failed over": partial(asyncio.to_thread, self._redis.fail_over),
            "Redis master killed": partial(self._lose_master, Daemon.kill),
            "Redis master frozen": partial(self._lose_master, Daemon.freeze),
            "Redis replica killed": self._lose_replica,
        }
        for name, server in (
            ("Kafka", servers.kafka),
            ("Ceph", servers.ceph),
            ("engine", servers.postgres),
        ):
            faults[f"{name} killed"] = partial(self._interrupt, server.daemon, Daemon.kill)
            faults[f"{name} frozen"] = partial(self._interrupt, server.daemon, Daemon.freeze)
        return self._rng.sample(list(faults.items()), len(faults))

    async def _replace_worker(self, number: signal.Signals) -> None:
        exit_code = await self.workers.pop(self._rng.choice([1, 2])).stop(number)
        if number == signal.SIGTERM and exit_code:
            raise RuntimeError(f"a worker exited with {exit_code} on SIGTERM")
        self.workers.append(self._deployment.launch())

    async def _interrupt(self, daemon: Daemon, how: Callable[[Daemon], None]) -> None:
        how(daemon)
        await asyncio.sleep(self._rng.choice([2, 5, 12, 25]))
        await asyncio.to_thread(daemon.recover)

    async def _lose_master(self, how: Callable[[Daemon], None]) -> None:
        old = self._redis.master()
        how(old.daemon)
        await eventually(lambda: self._redis.master() is not old)
        await asyncio.to_thread(old.daemon.recover)

    async def _lose_replica(self) -> None:
        replica = next(node for node in self._redis.nodes if node is not self._redis.master())
        await self._interrupt(replica.daemon, Daemon.kill)


async def soak(servers: Servers, seed: int, instances: int) -> bool:
    redis = SentinelGroup(servers.launcher, 2, "min-replicas-to-write 1")
    async with deployed(servers) as deployment:
        deployment.use_sentinels(redis)
        deployment.use_engine()
        deployment.settings["kafka.max-poll-interval"] = "10s"
        registry, faults = deployment.registry, Faults(deployment, redis, random.Random(seed))
        traffic, memory = Traffic(registry, seed), list[float]()
        while len(registry.ended) < instances:
            await traffic.start(_TREES_PER_ROUND)
            # Or a failover would lose the testbed's own writes, and the audit would blame the worker.
            registry.redis.execute_command("WAIT", 2, 0)
            await registry.history.publish([(None, _UNREADABLE)])
            await traffic.end(keep_running=2 * _TREES_PER_ROUND)
            fault = await faults.strike()
            memory.append(faults.workers[0].memory())
            print(f"{len(registry.ended):>7,} ended, {memory[-1]:.0f} MiB, {fault}", flush=True)

        await deployment.caught_up(timeout=300)
        # Audited before any sweep, which would hide what the events had missed.
        by_events = await registry.audit(start_data=False)
        await deployment.cli("sweep", "--grace", "0", "--yes")
        after_sweep = await registry.audit()
        letters = [letter.value for letter in await deployment.dead_letters()]
        ready = [await worker.ready() for worker in faults.workers]
    wrong_letters = len(letters) - letters.count(_UNREADABLE)
    early, late = max(memory[: len(memory) // 2 + 1]), max(memory[len(memory) // 2 :])
    print(f"By events alone, start data aside: {by_events}\nAfter one sweep: {after_sweep}")
    print(
        f"Dead letters: {wrong_letters} for good records, {len(letters)} for {len(memory)} bad ones"
    )
    print(f"Memory: at most {early:.0f} MiB in the first half, {late:.0f} MiB in the second")
    letters_right = not wrong_letters and len(letters) >= len(memory)
    passed = (
        by_events.clean
        and after_sweep.clean
        and letters_right
        and all(ready)
        and late <= early * _FLAT
    )
    print(f"{'PASS' if passed else 'FAIL'} with seed {seed}")
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--instances", type=int, default=100_000, help="how many must end")
    run_script(partial(soak, **vars(parser.parse_args())))
