"""Draining a backlog: the reference against every contender, and other shapes against one."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from benchmarks import chart, contenders
from benchmarks.delay import delayed
from benchmarks.report import Figures, medians, show
from benchmarks.rivals import Ordinary, PlatformModel, ScanPerEvent
from benchmarks.workload import Shape, Workload, seeded, time_ordered_id
from testbed.servers import Servers

_QUARTER = Shape(ended=5000, running=10_000)
SHAPES = {
    "quarter": _QUARTER,
    "tiny": replace(_QUARTER, ended=20, running=1000),
    "no-files": replace(_QUARTER, files=lambda _: 0),
    "all-files": replace(_QUARTER, files=lambda _: 2),
    "time-ordered-ids": replace(_QUARTER, ids=time_ordered_id),
    "numeric-ids": replace(_QUARTER, ids=lambda _, number: str(1 + 7 * number)),
    "network-delay": replace(_QUARTER, network_delay=0.005),
    "two-replicas": replace(_QUARTER, replicas=2),
    "running-in-backlog": replace(_QUARTER, running_in_backlog=True),
    "one-huge-instance": Shape(ended=1, running=0, files=lambda _: 50_000),
    "huge-bucket": Shape(ended=200, running=29_800, files=lambda _: 10),
    "ten-times": Shape(ended=200_000),
}
_LARGEST_SAMPLE = 20_000


async def reference(servers: Servers, runs: int) -> None:
    async with seeded(servers, Shape()) as workload:
        entrants: dict[str, Callable[[Workload], Awaitable[Figures]]] = {
            "Floor: exact names known": contenders.floor,
            "bpm-cleanup": contenders.worker,
            "s5cmd, Ceph half only": contenders.s5cmd,
            "Ordinary worker": partial(contenders.rival, Ordinary, None),
            "Platform's algorithm, modelled": partial(contenders.rival, PlatformModel, 1000),
            "Scan per event": partial(contenders.rival, ScanPerEvent, 32),
        }
        results = await medians(
            runs, {name: partial(run, workload) for name, run in entrants.items()}
        )
    for name, figures in results.items():
        show(name, figures | {"ours is times": results["bpm-cleanup"]["rate"] / figures["rate"]})
    print(f"Chart: {chart.draw({name: figures['rate'] for name, figures in results.items()})}")


async def against_floor(shape: Shape, servers: Servers, runs: int) -> None:
    async with seeded(servers, shape) as workload:
        entrants = {"floor": contenders.floor, "ours": contenders.worker}
        results = await medians(
            runs, {name: partial(run, workload) for name, run in entrants.items()}
        )
    show("floor", results["floor"])
    share = results["ours"]["rate"] / results["floor"]["rate"]
    show("ours", results["ours"] | {"share of the floor": share})


async def shape(name: str, servers: Servers, runs: int) -> None:
    async with seeded(servers, SHAPES[name]) as workload, AsyncExitStack() as stack:
        settings = workload.deployment.settings
        if delay := workload.shape.network_delay:
            for address in ("redis.url", "ceph.http-endpoint"):
                settings[address] = await stack.enter_async_context(
                    delayed(settings[address], delay)
                )
        ordinary = partial(contenders.rival, Ordinary, _LARGEST_SAMPLE, workload)
        results = await medians(
            runs, {"ordinary": ordinary, "ours": partial(contenders.worker, workload)}
        )
    ours = results["ours"]
    theirs = results["ordinary"]["rate"]
    show(name, ours | {"ordinary rate": theirs, "ours is times": ours["rate"] / theirs})
