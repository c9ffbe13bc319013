"""Log lines: JSON with the platform's field names, or columns on a terminal."""

import json
import logging
from datetime import UTC, datetime
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from worker.settings.model import Log


def make_logger(settings: Log, stream: TextIO) -> FilteringBoundLogger:
    processors: list[Processor] = [_as_json]
    if settings.format == "console" or (settings.format == "auto" and stream.isatty()):
        processors = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            # repr() keeps control characters in stored names away from the terminal.
            structlog.dev.ConsoleRenderer(
                colors=stream.isatty(), repr_native_str=True, sort_keys=False
            ),
        ]
    # Built directly, because structlog's own configuration is process-wide.
    logger: Any = structlog.make_filtering_bound_logger(settings.level)
    bound: FilteringBoundLogger = logger(structlog.WriteLogger(stream), processors, {})
    return bound


def _as_json(_: object, level: str, event: EventDict) -> str:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps(
        {"@timestamp": now, "level": level.upper(), "message": event.pop("event"), **event}
    )


class LibraryLogs(logging.Handler):
    """Demotes libraries' warnings to `debug`: they repeat, ten times a second, what is reported once."""

    def __init__(self, log: FilteringBoundLogger) -> None:
        super().__init__(logging.WARNING)  # below that, botocore prints signatures and bodies
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.debug("library", logger=record.name, text=record.getMessage())
