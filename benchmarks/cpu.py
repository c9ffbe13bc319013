"""CPU time by program, which drifts less with the machine's speed than a rate does."""

import os
from collections import defaultdict
from contextlib import suppress

import psutil

from benchmarks.report import Figures

_PROGRAMS = {
    "radosgw": "Ceph",
    "ceph-osd": "Ceph",
    "ceph-mon": "Ceph",
    "redis-server": "Redis",
    "postgres": "PostgreSQL",
    "java": "Kafka",
}
_CONTENDER = "own"


class CpuClock:
    """Times every process that the benchmark has started, from when it is made."""

    def __init__(self) -> None:
        self._before = _seconds()

    def read(self) -> Figures:
        now = _seconds()
        names = (_CONTENDER, *dict.fromkeys(_PROGRAMS.values()))
        return {f"{name} CPU s": now[name] - self._before[name] for name in names}


def _seconds() -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with suppress(psutil.Error):
            # With its children's, as PostgreSQL's backends come and go.
            totals[_PROGRAMS.get(process.name(), _CONTENDER)] += sum(process.cpu_times()[:4])
    return totals
