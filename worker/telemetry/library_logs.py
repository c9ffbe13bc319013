"""Carries what libraries log into the worker's own log."""

import logging

from worker.errors import describe, locate
from worker.telemetry import Telemetry
from worker.telemetry.repeats import Repeats


class LibraryLogs(logging.Handler):
    """Shows each kind of error, and demotes its repeats and all warnings to `debug`."""

    def __init__(self, telemetry: Telemetry, repeats: Repeats) -> None:
        super().__init__(logging.WARNING)  # below that, botocore prints signatures and bodies
        self._telemetry = telemetry
        self._repeats = repeats

    def emit(self, record: logging.LogRecord) -> None:
        log = self._telemetry.log
        # Further lines are the event loop's dump of objects, which may hold stored values.
        fields = {"logger": record.name, "text": record.getMessage().partition("\n")[0]}
        error = record.exc_info[1] if record.exc_info else None
        if error:
            fields |= {"error": describe(error), "at": locate(error)}
        # An error without an exception is a library's own word on an outage.
        shows = error or (record.levelno >= logging.ERROR and self._telemetry.health.logs_outages)
        kind = (record.pathname, record.lineno, type(error).__name__)
        if not (shows and self._repeats.is_news(kind)):
            log.debug("library", **fields)
        elif error:
            log.error("library", **fields)
        else:
            log.warning("library", **fields)
