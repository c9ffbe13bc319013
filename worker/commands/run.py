"""`run`: the worker as a process, on its own or as a sidecar."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from worker.commands.runtime import on_signals, telemetry_for
from worker.errors import BadUsage, Problem, first_leaf
from worker.invocation import Invocation
from worker.service import Service
from worker.settings import Settings, load
from worker.settings.model import PREFIX, Sweep
from worker.telemetry.http import serving
from worker.wiring import assembled


async def run(invocation: Invocation, *, dry_run: bool, sidecar: bool) -> int:
    stop = asyncio.Event()
    on_signals(asyncio.get_running_loop(), stop.set)
    while not stop.is_set():
        try:
            await _serve(invocation, stop, dry_run=dry_run, sweeps=not sidecar)
        except Exception as error:
            if not sidecar:
                raise
            await _wait_out(invocation, first_leaf(error), stop)
    return 0


async def _serve(
    invocation: Invocation, stop: asyncio.Event, *, dry_run: bool, sweeps: bool
) -> None:
    edits = _Edits(invocation.config)
    settings = load(invocation.config, os.environ)
    settings.require("kafka", "redis", "ceph")
    telemetry = telemetry_for(settings, invocation.timeouts, sys.stdout)
    async with (
        serving(settings.http, telemetry),
        assembled(settings, telemetry, invocation.timeouts, retry_timeout=None) as clients,
        clients.cleaner(dry_run=dry_run) as cleaner,
    ):
        await Service(clients, cleaner, edits.sweep_settings, dry_run=dry_run, sweeps=sweeps).run(
            stop
        )


async def _wait_out(invocation: Invocation, error: BaseException, stop: asyncio.Event) -> None:
    """A container that exits makes its whole pod unready, so a sidecar stays up and reports instead."""
    settings = Settings()
    # The settings may be the very thing that is broken.
    with suppress(BadUsage):
        settings = load(
            None,
            {
                name: value
                for name, value in os.environ.items()
                if name.startswith(f"{PREFIX}HTTP__")
            },
        )
        settings = load(invocation.config, os.environ)
    telemetry = telemetry_for(settings, invocation.timeouts, sys.stdout)
    cause = str(error) if isinstance(error, Problem) else f"unexpected {type(error).__name__}"
    telemetry.log.error("fatal error; the sidecar stays up and tries again", error=cause)
    telemetry.metrics.fatal.set(1)
    telemetry.health.not_started = cause
    async with AsyncExitStack() as stack:
        with suppress(BadUsage):
            await stack.enter_async_context(serving(settings.http, telemetry))
        with suppress(TimeoutError):
            async with asyncio.timeout(invocation.timeouts.sidecar_retry):
                await stop.wait()


class _Edits:
    """Compares content, as Kubernetes updates a mounted file by swapping a link."""

    def __init__(self, config: Path | None) -> None:
        self._config = config
        self._content = self._read()

    def sweep_settings(self) -> Sweep | None:
        old, self._content = self._content, self._read()
        if old == self._content:
            return None
        settings = load(self._config, os.environ)
        settings.require(
            "kafka", "redis", "ceph"
        )  # or a half-written file would restore the default
        return settings.sweep

    def _read(self) -> bytes | None:
        with suppress(OSError):
            return self._config.read_bytes() if self._config else None
        return None
