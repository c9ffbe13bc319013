"""Repeats runs, and prints their medians."""

import statistics
from collections.abc import Awaitable, Callable, Mapping

Figures = dict[str, float]


async def medians(
    runs: int, contenders: Mapping[str, Callable[[], Awaitable[Figures]]]
) -> dict[str, Figures]:
    """The contenders take turns, so that a drift in the machine's speed meets them all."""
    results: dict[str, list[Figures]] = {name: [] for name in contenders}
    for run in range(1, runs + 1):
        for name, contender in contenders.items():
            results[name].append(await contender())
            show(f"  run {run}, {name}", results[name][-1])
    return {
        name: {figure: statistics.median(run[figure] for run in all_runs) for figure in all_runs[0]}
        for name, all_runs in results.items()
    }


def show(title: str, figures: Figures) -> None:
    cells = (f"{name} {value:,.{0 if value >= 100 else 2}f}" for name, value in figures.items())
    print(f"{title}: {', '.join(cells)}", flush=True)
