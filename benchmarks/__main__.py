import argparse
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks import backlog, commands, journal, large, steady
from benchmarks.workload import Shape
from testbed.script import run_script
from testbed.servers import Servers

BENCHMARKS: dict[str, Callable[[Servers, int], Awaitable[None]]] = {
    "reference": backlog.reference,
    "reference-with-engine": partial(backlog.against_floor, Shape(engine=True)),
    "floor-only": partial(backlog.against_floor, Shape()),
    "at-rest": partial(steady.at_rest, steady.MILLION_KEYS),
    "at-rest-with-engine": partial(steady.at_rest, steady.WITH_ENGINE),
    "many-waiting": steady.many_waiting,
    "quiet": steady.quiet,
    "small-registry": commands.small_registry,
    "sweep": commands.sweep,
    "purge": commands.purge,
    "many-running": large.many_running,
    "many-keys": large.many_keys,
    "migrate": commands.migrate,
    "journal": partial(journal.journal, 10_000_000),
    "small-journal": partial(journal.journal, 200_000),
    **{name: partial(backlog.shape, name) for name in backlog.SHAPES},
}


async def bench(servers: Servers, names: list[str], runs: int) -> bool:
    for name in names:
        print(f"\n{name}: filling the stores...", flush=True)
        await BENCHMARKS[name](servers, runs)
    return True  # a wrong outcome raises


parser = argparse.ArgumentParser(
    prog="make bench ARGS=", description="Prints medians of several runs."
)
parser.add_argument(
    "names", nargs="*", default=["reference"], help=f"any of: {', '.join(BENCHMARKS)}"
)
parser.add_argument("--runs", type=int, default=3)
options = parser.parse_args()
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")
run_script(partial(bench, **vars(options)))
