"""Side tasks, which report a failure and try again while events go on."""

import asyncio
from collections.abc import Awaitable, Callable

from worker.errors import explain
from worker.telemetry import Telemetry


async def repeat(
    name: str, action: Callable[[], Awaitable[object]], interval: float, telemetry: Telemetry
) -> None:
    while True:
        try:
            await action()
        except Exception as error:
            telemetry.log.warning(f"cannot {name}; trying again", error=explain(error))
        await asyncio.sleep(interval)
