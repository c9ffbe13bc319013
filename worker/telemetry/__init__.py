"""What the worker tells the outside: logs, metrics and health."""

from structlog.typing import FilteringBoundLogger

from worker.telemetry.health import Health
from worker.telemetry.metrics import Metrics
from worker.timeouts import Timeouts


class Telemetry:
    """The log, the metrics and the health of one process."""

    def __init__(self, log: FilteringBoundLogger, timeouts: Timeouts) -> None:
        self.log = log
        self.metrics = Metrics()
        self.health = Health(log, self.metrics, timeouts)
