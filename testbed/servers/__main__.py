"""Starts one set of servers for many test processes: `python -m testbed.servers [COMMAND...]`.

They run for as long as the command does, or without one until Ctrl-C.
"""

import asyncio
import os
import sys

from testbed.camunda import Camunda
from testbed.script import run_script
from testbed.servers import SHARED, Servers


async def share(servers: Servers) -> bool:
    # The first database also creates the worker's role, which tests would otherwise race to do.
    await Camunda(servers.postgres.dsn, "first").create()
    file = str(servers.share())
    command = sys.argv[1:]
    if not command:
        print(f"Ready, until Ctrl-C. Before pytest, run:\nexport {SHARED}={file}", flush=True)
        await asyncio.Event().wait()
    process = await asyncio.create_subprocess_exec(*command, env=os.environ | {SHARED: file})
    try:
        return await process.wait() == 0
    finally:
        await process.wait()  # Ctrl-C reached it too, and it has servers of its own to stop


if __name__ == "__main__":
    run_script(share)
