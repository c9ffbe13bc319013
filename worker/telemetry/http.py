"""/metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from worker.errors import BadUsage
from worker.settings.model import Http
from worker.telemetry import Telemetry


@asynccontextmanager
async def serving(settings: Http, telemetry: Telemetry) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        # A task that dies ends the process, and a silent Kafka client is replaced. A restart
        # would cure only a blocked event loop, and then this does not answer.
        return web.json_response({"alive": True})

    async def readyz(_: web.Request) -> web.Response:
        obstacles = [telemetry.scrub(text) for text in telemetry.health.obstacles()]
        return web.json_response(
            {"ready": not obstacles, "obstacles": obstacles}, status=503 if obstacles else 200
        )

    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(telemetry.metrics.registry))
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            address = f"{settings.host}:{settings.port}"
            raise BadUsage(
                f"cannot listen on {address} ({error.strerror}): change http.host or http.port"
            ) from None
        yield
    finally:
        await runner.cleanup()
