"""What the worker tells the outside: logs, metrics and health."""

from structlog.typing import FilteringBoundLogger

from worker.telemetry.health import Health
from worker.telemetry.metrics import Metrics


class Telemetry:
    def __init__(self, log: FilteringBoundLogger) -> None:
        self.log = log
        self.metrics = Metrics()
        self.health = Health(log, self.metrics)
