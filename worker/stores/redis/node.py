"""Commands to one Redis server, at one fixed address."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import hiredis
from redis.asyncio import ConnectionPool, SSLConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from worker.errors import Outage, describe
from worker.rules.chunks import chunks
from worker.settings.model import Tls

Command = Sequence[str]
PAGE = 1000
"""Names to a command: about a millisecond of Redis's one thread."""

_COMMANDS_PER_TRIP = 1000


class Node:
    def __init__(self, host: str, port: int, tls: Tls, timeout: float, **login: Any) -> None:
        self.host, self.port, self._timeout = host, port, timeout
        if tls.active:
            login |= {
                "connection_class": SSLConnection,
                "ssl_ca_certs": tls.ca_file,
                "ssl_certfile": tls.cert_file,
                "ssl_keyfile": tls.key_file,
                "ssl_check_hostname": tls.verify_hostname,
            }
        self._pool = ConnectionPool(
            host=host,
            port=port,
            protocol=2,
            decode_responses=True,
            encoding_errors="surrogateescape",  # a key name is any bytes
            socket_timeout=None,  # one deadline covers a whole round trip
            driver_info=None,
            **login,
        )

    def outage(self, cause: str) -> Outage:
        return Outage("redis", f"{self.host}:{self.port}: {cause}")

    async def close(self) -> None:
        await self._pool.disconnect(inuse_connections=False)

    async def command(self, *command: str) -> Any:
        return (await self.pipeline([command]))[0]

    async def pipeline(
        self, commands: Iterable[Command], tolerate: tuple[str, ...] = ()
    ) -> list[Any]:
        """The replies, without MULTI. An error whose code is in `tolerate` gives None."""
        replies = []
        for chunk in chunks(commands, _COMMANDS_PER_TRIP):
            try:
                async with asyncio.timeout(self._timeout):
                    replies += await self._round_trip(chunk, tolerate)
            except AuthenticationError as error:
                raise self.outage(
                    f"authentication failed, check the username and password: {error}"
                ) from None
            except (RedisError, OSError) as error:
                raise self.outage(describe(error)) from None
        return replies

    async def info(self, *section: str) -> dict[str, str]:
        lines = (await self.command("INFO", *section)).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def pages(self, *command: str, match: str = "*") -> AsyncIterator[list[str]]:
        """The pages of a SCAN or SSCAN. They may be empty, and may repeat names."""
        cursor = None
        while cursor != "0":
            cursor, names = await self.command(
                *command, cursor or "0", "MATCH", match, "COUNT", str(PAGE)
            )
            yield names

    async def _round_trip(self, commands: list[Command], tolerate: tuple[str, ...]) -> list[Any]:
        # redis-py's own pipeline packs in Python, at several times the cost.
        packed = b"".join(
            hiredis.pack_command(tuple([word.encode(errors="surrogateescape") for word in command]))  # type: ignore[arg-type]
            for command in commands
        )
        connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
        replies = []
        try:
            await connection.send_packed_command(packed)
            for _ in commands:
                try:
                    replies.append(await connection.read_response())
                except ResponseError as error:
                    if error.status_code not in tolerate:
                        raise
                    replies.append(None)
        except BaseException:
            await connection.disconnect(nowait=True)  # unread replies would reach the next caller
            raise
        finally:
            await self._pool.release(connection)
        return replies
