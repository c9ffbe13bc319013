"""Traffic for real Camunda: people who start processes, work on them and give some up."""

import random

from testbed.engine.bpms import Bpms

_DEFINITIONS = {
    "add-lab": 5,
    "update_school_data": 2,
    "inspect-lab": 1,
    "collect-acts": 1,
    "offer-act": 1,
    "submit-act": 3,
    "quick_lookup": 3,
}
"""How often each is started."""
_STARTED_BY_SYSTEMS = ("update_school_data", "quick_lookup")
_ABANDONED = 0.04


class Users:
    """A seeded stream of work on one engine."""

    def __init__(self, bpms: Bpms, seed: int, *, lost_records: float = 0) -> None:
        """`lost_records` is the share of completed tasks whose records never reach Kafka."""
        self._bpms = bpms
        self._rng = random.Random(seed)
        self._lost_records = lost_records
        self.untouched: set[str] = set()
        """The roots of the trees that nobody works on."""

    async def step(self, starts: int, *, keep_running: int) -> None:
        """Start some processes. Then take each tree on by a task, but for the newest few."""
        for _ in range(starts):
            await self._start()
        waiting = {
            instance.root: instance
            for instance in await self._bpms.running()
            if instance.task_id and instance.root not in self.untouched
        }
        roots = list(waiting)
        for root in roots[: max(0, len(roots) - keep_running)]:
            if self._rng.random() < _ABANDONED:
                await self._bpms.order("delete", instance=root)
            else:
                lose_records = self._rng.random() < self._lost_records
                await self._bpms.complete(waiting[root], lose_records=lose_records)

    async def _start(self) -> None:
        [definition] = self._rng.choices(list(_DEFINITIONS), list(_DEFINITIONS.values()))
        variables = {"hand_over": self._rng.choice(["variable", "list", "payload"])}
        from_system = definition in _STARTED_BY_SYSTEMS
        await self._bpms.start(definition, variables, from_system=from_system)
