"""The process itself: its output stalls, its event loop blocks, or a bug raises."""

import asyncio
import fcntl
import os
import signal
import sys
import textwrap

from testbed.deployment import eventually
from tests.helpers import assert_clean, assert_discreet, start_plain


def worker_with(changes):
    """A command that runs the worker after these lines of Python."""
    start = "app(obj=Timeouts(shutdown=3, log_flush=0.5))"
    imports = "from worker.cli import app\nfrom worker.timeouts import Timeouts"
    return (sys.executable, "-c", f"{textwrap.dedent(changes)}\n{imports}\n{start}")


async def test_a_full_pipe_stops_neither_work_nor_probes_nor_sigterm(
    deployment, registry, rng, tmp_path
):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as never_read:
        fcntl.fcntl(never_read, fcntl.F_SETPIPE_SZ, 4096)
        await registry.end(await start_plain(registry, rng, 60, files=0))
        redirect = f"import os; os.dup2(os.open({str(pipe)!r}, os.O_WRONLY), 1)"
        worker = deployment.launch(command=worker_with(redirect))
        await assert_clean(deployment)
        await eventually(worker.ready)
        assert await worker.stop() == 0
        assert never_read.read().count(b'"receipt"') < 60


async def test_the_worker_stops_when_nobody_can_read_its_output(deployment):
    closed_pipe = "import os; reader, writer = os.pipe(); os.close(reader); os.dup2(writer, 1)"
    worker = deployment.launch(command=worker_with(closed_pipe))
    assert await worker.exit_code() == 0


async def test_sigterm_ends_a_process_whose_event_loop_is_blocked(deployment):
    blocking = """
        import time
        from worker.service.tasks import Service

        async def block(*_):
            print("blocked", flush=True)
            time.sleep(600)

        Service.run = block
    """
    worker = deployment.launch(command=worker_with(blocking))
    await eventually(lambda: "blocked" in worker.output)
    assert await worker.stop() == 1


async def test_an_unforeseen_error_is_one_line_without_secrets(deployment):
    failing = """
        from worker.service.tasks import Service

        async def fail(*_):
            raise KeyError("redis-secret")

        Service.run = fail
    """
    worker = deployment.launch(command=worker_with(failing))
    sidecar = deployment.launch("--sidecar", command=worker_with(failing))
    assert await worker.exit_code() == 1
    assert "error: unexpected KeyError: '***' (at __main__:" in worker.output
    obstacles = await eventually(sidecar.obstacles)
    assert obstacles.startswith("unexpected KeyError: '***'")
    assert_discreet(obstacles)


async def test_sigterm_at_any_moment_of_start_up(deployment, rng):
    for _ in range(8):
        worker = deployment.launch()
        while "starting" not in worker.output:
            await asyncio.sleep(0.002)
        await asyncio.sleep(rng.uniform(0, 0.15))
        assert await worker.stop(signal.SIGTERM) == 0
