"""Times a command from the outside, start-up included."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from benchmarks.report import Figures
from testbed.deployment import COMMAND, Deployment, memory_of


async def timed_json(deployment: Deployment, *arguments: str) -> tuple[Figures, Any]:
    """The figures, and what the command printed with `--json`. It must succeed."""
    output = deployment.folder / "output.json"
    argv = (*COMMAND, "--config", str(deployment.write_config()), *arguments, "--json")
    memory = 0.0
    started = time.monotonic()
    with output.open("wb") as file:
        process = await asyncio.create_subprocess_exec(*argv, stdout=file)
    exited = asyncio.create_task(process.wait())
    try:
        while not exited.done():
            with suppress(OSError):  # it has just exited
                memory = max(memory, memory_of(process.pid, peak=True))
            await asyncio.wait([exited], timeout=0.05)
    finally:
        if process.returncode is None:  # the benchmark was interrupted
            process.kill()
    seconds = time.monotonic() - started
    if process.returncode:
        raise AssertionError(f"{arguments[0]} exited with {process.returncode}")
    return {"seconds": seconds, "MiB": memory}, json.loads(output.read_text())


async def timed(deployment: Deployment, *arguments: str) -> Figures:
    return (await timed_json(deployment, *arguments))[0]
