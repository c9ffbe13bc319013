"""Whether the worker is ready: it has started, and no operation is waiting out an outage."""

import time
from collections.abc import Hashable

from structlog.typing import FilteringBoundLogger

from worker.errors import Outage
from worker.telemetry.metrics import Metrics

_REPEAT_LOG_AFTER = 30


class Health:
    def __init__(self, log: FilteringBoundLogger, metrics: Metrics) -> None:
        self._log, self._metrics = log, metrics
        # By operation, so that a passing probe cannot hide a failing delete.
        self._outages: dict[Hashable, Outage] = {}
        self._logged: dict[str, float] = {}
        self.not_started: str | None = "starting"
        self.logs_outages = True

    def obstacles(self) -> list[str]:
        return sorted(
            {str(outage) for outage in self._outages.values()} | ({self.not_started or ""} - {""})
        )

    def failing(self, operation: Hashable, outage: Outage) -> None:
        self._outages[operation] = outage
        self._metrics.store_up.labels(outage.store).set(0)
        self._metrics.retries.labels(outage.store).inc()
        now = time.monotonic()
        self._logged = {
            text: at for text, at in self._logged.items() if now - at < _REPEAT_LOG_AFTER
        }
        if self.logs_outages and str(outage) not in self._logged:
            self._logged[str(outage)] = now
            self._log.warning(
                "store unavailable; work waits", store=outage.store, cause=outage.cause
            )

    def working(self, operation: Hashable, store: str) -> None:
        was_failing = self._outages.pop(operation, None)
        if all(outage.store != store for outage in self._outages.values()):
            self._metrics.store_up.labels(store).set(1)
            if was_failing and self.logs_outages:
                self._log.info("store available again", store=store)

    def abandoned(self, operation: Hashable) -> None:
        self._outages.pop(operation, None)
