"""Runs sweeps inside the worker: on the schedule, and on request."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from worker.settings.model import Sweep
from worker.sweep.plan import Plan
from worker.sweep.sweeper import Sweeper
from worker.telemetry import Telemetry

_RELOAD_EVERY = 2


class Scheduler:
    def __init__(
        self,
        sweeper: Sweeper,
        telemetry: Telemetry,
        reload: Callable[[], Sweep | None],
        *,
        dry_run: bool,
    ) -> None:
        """`reload` gives the sweep's settings if the config file has changed since it was last called."""
        self._sweeper, self._log, self._metrics = sweeper, telemetry.log, telemetry.metrics
        self._reload, self._dry_run = reload, dry_run
        self._settings = sweeper.settings.sweep
        self._wanted = asyncio.Event()

    def request(self) -> None:
        """Requests that arrive during a sweep merge into one more."""
        self._wanted.set()

    async def run(self, is_my_turn: Callable[[], Awaitable[bool]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_time(is_my_turn))
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                self._log.info("sweep started", grace_seconds=self._settings.grace)
                plan = await self._sweeper.plan(self._settings.grace)
                if not self._dry_run:
                    await self._sweeper.carry_out(plan)
                self._report(plan)

    async def _keep_time(self, is_my_turn: Callable[[], Awaitable[bool]]) -> None:
        due = self._next_due()
        while True:
            remaining = (due - datetime.now(UTC)).total_seconds() if due else _RELOAD_EVERY
            if remaining <= 0:
                self._metrics.sweep_due.set_to_current_time()
                if await is_my_turn():
                    self.request()
                due = self._next_due()
                continue
            await asyncio.sleep(min(remaining, _RELOAD_EVERY))
            if self._settings_changed():
                due = self._next_due()

    def _next_due(self) -> datetime | None:
        schedule = self._settings.schedule
        due = schedule.next_after(datetime.now(UTC), self._settings.time_zone) if schedule else None
        self._metrics.sweep_next.set(due.timestamp() if due else 0)
        self._log.info("next sweep", at=due.isoformat() if due else None)
        return due

    def _settings_changed(self) -> bool:
        edited = self._reload()
        if edited is None:
            return False
        old, self._settings = self._settings, edited
        return edited != old

    def _report(self, plan: Plan) -> None:
        for name, store in plan.stores.items():
            self._metrics.sweep_unrecognised.labels(name).set(store.unrecognised)
            for kind, count in ({} if store.refusal else store.dead).items():
                self._metrics.sweep_leftovers.labels(kind).inc(count)
        self._metrics.sweeps.labels(plan.outcome).inc()
        if plan.outcome == "ok":
            self._metrics.sweep_success.set_to_current_time()
        log = self._log.info if plan.outcome == "ok" else self._log.error
        log("sweep finished", dry_run=self._dry_run, **plan.summary())
