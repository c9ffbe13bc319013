"""A loopback relay that adds network delay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from testbed.servers.launcher import HOST


@asynccontextmanager
async def delayed(url: str, round_trip: float) -> AsyncIterator[str]:
    """A URL for the same server, that much further away."""
    target, loop = urlsplit(url), asyncio.get_running_loop()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await reader.read(2**20):
                loop.call_later(round_trip / 2, writer.write, data)
        loop.call_later(round_trip, writer.close)

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(HOST, target.port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async with await asyncio.start_server(connect, HOST, 0) as server:
        yield f"{target.scheme}://{HOST}:{server.sockets[0].getsockname()[1]}"
