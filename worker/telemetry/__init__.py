"""What the worker tells the outside: logs, metrics and health."""

from collections.abc import Callable

from structlog.typing import FilteringBoundLogger

from worker.telemetry.health import Health
from worker.telemetry.metrics import Metrics
from worker.timeouts import Timeouts


class Telemetry:
    """The log, the metrics and the health of one process."""

    def __init__(
        self, log: FilteringBoundLogger, timeouts: Timeouts, scrub: Callable[[str], str] = str
    ) -> None:
        self.log = log
        self.scrub = scrub
        """Removes secrets from text. The log, /readyz and dead letters do that themselves."""
        self.metrics = Metrics()
        self.health = Health(log, self.metrics, timeouts)
