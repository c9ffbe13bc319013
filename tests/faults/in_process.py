"""The worker's clients in the test's own process, for checks that need no whole worker."""

import io

from worker.settings import LiveSettings
from worker.telemetry import Telemetry
from worker.telemetry.logs import make_logger
from worker.wiring import assembled


def clients_of(deployment, settings=None):
    live = LiveSettings(deployment.write_config(settings), {})
    telemetry = Telemetry(make_logger(live.current.log, io.StringIO()), deployment.timeouts)
    return assembled(live, telemetry, deployment.timeouts, retry_timeout=0)
