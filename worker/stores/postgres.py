"""Statements on one PostgreSQL database, each with a deadline, retried through outages."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import asyncpg
import msgspec

from worker.errors import Outage, describe
from worker.retry import Retrier
from worker.timeouts import Timeouts

_Row = TypeVar("_Row")
_Result = TypeVar("_Result")

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

_MOST_IDLE_CONNECTIONS = 8
_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


@dataclass(frozen=True)
class Role:
    """What the worker needs of a database."""

    store: str
    """Its name in logs and metrics."""
    grants: str
    """The SQL that gives those rights, with {role} for the role's name."""
    unfit: str = "NULL"
    """An SQL expression that says why the database's answers cannot be trusted, or NULL."""


@dataclass
class Session:
    """Statements on one connection. Arguments are scalars, text[] or JSON.

    Other types would make asyncpg look them up with session state, which a pooler breaks.
    """

    connection: Connection
    role: Role

    async def read(self, row: type[_Row], query: str, *arguments: object) -> list[_Row]:
        """The rows of a query, with each column in the field of the same name."""
        # In one statement, because a pooler may send each statement to another server.
        statement = f"SELECT {self.role.unfit}, (SELECT json_agg(found) FROM ({query}) found)"
        ((unfit, rows),) = await self.connection.fetch(statement, *arguments)
        if unfit:
            raise Outage(self.role.store, unfit)
        return msgspec.json.decode(rows or "[]", type=list[row])  # type: ignore[valid-type]

    async def execute(self, statement: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.connection.fetch(statement, *arguments)


@dataclass
class Database:
    """A few connections. asyncpg's pool waits for the server when it closes, so it can hang."""

    role: Role
    options: Callable[[], Mapping[str, Any]]
    """For `asyncpg.connect`. Asked for each connection, as the password may have been rotated."""
    retrier: Retrier
    timeouts: Timeouts
    _idle: list[Connection] = field(default_factory=list)
    _role_name: str = "bpm_cleanup"

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def read(
        self, operation: str, row: type[_Row], query: str, *arguments: object
    ) -> list[_Row]:
        """One quick query, in the fewest round trips."""

        async def attempt() -> list[_Row]:
            async with self._session() as session:
                with self._as_outage():
                    async with asyncio.timeout(self.timeouts.engine_query):
                        return await session.read(row, query, *arguments)

        return await self.retrier.call(self.role.store, operation, attempt)

    async def read_long(
        self, operation: str, row: type[_Row], query: str, *arguments: object
    ) -> list[_Row]:
        """One query that reads a whole table, or that PostgreSQL would take time to compile."""
        return await self.transact(
            operation, lambda session: session.read(row, query, *arguments), is_long=True
        )

    async def execute_long(
        self, operation: str, statement: str, *arguments: object
    ) -> list[asyncpg.Record]:
        return await self.transact(
            operation, lambda session: session.execute(statement, *arguments), is_long=True
        )

    async def column(self, operation: str, query: str, *arguments: object) -> list[str]:
        """The texts in a query's only column, which may read a whole table."""
        named = f"SELECT * FROM ({query}) texts (text)"
        return [row.text for row in await self.read_long(operation, _Text, named, *arguments)]

    async def transact(
        self,
        operation: str,
        work: Callable[[Session], Awaitable[_Result]],
        *,
        is_long: bool = False,
    ) -> _Result:
        """Run `work` in one transaction. After any failure it starts over."""
        deadline = self.timeouts.engine_long_query if is_long else self.timeouts.engine_query

        async def attempt() -> _Result:
            async with self._session() as session:
                with self._as_outage():
                    async with asyncio.timeout(deadline):
                        await self._begin(session, deadline)
                        result = await work(session)
                        await session.connection.execute("COMMIT")
                        return result

        return await self.retrier.call(self.role.store, operation, attempt)

    @asynccontextmanager
    async def locked(
        self, operation: str, lock: str, check: Callable[[Session], Awaitable[_Result]]
    ) -> AsyncIterator[_Result]:
        """Run the statement `lock`, then `check`, and keep the lock until the block ends."""

        async def attempt() -> tuple[Session, _Result]:
            session = await self._take()
            try:
                with self._as_outage():
                    async with asyncio.timeout(self.timeouts.engine_query):
                        await self._begin(session, self.timeouts.engine_query, lock)
                        return session, await check(session)
            except BaseException:
                session.connection.terminate()
                raise

        session, result = await self.retrier.call(self.role.store, operation, attempt)
        is_released = False
        try:
            yield result
            with suppress(*_ERRORS):  # closing the connection releases the lock as well
                async with asyncio.timeout(self.timeouts.engine_query):
                    await session.connection.execute("COMMIT")
                is_released = True
        finally:
            self._give_back(session, is_sound=is_released)

    def missing_grant(self, cause: str) -> Outage:
        grants = " ".join(self.role.grants.format(role=self._role_name).split())
        return Outage(
            self.role.store, f"{cause}. In that database, have an administrator run: {grants}"
        )

    async def _begin(self, session: Session, deadline: float, first_statement: str = "") -> None:
        # A worker that is frozen must not keep its locks, but one that deletes must keep them.
        longest_pause = self.timeouts.s3_request + self.timeouts.engine_query
        await session.connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SET LOCAL statement_timeout = {deadline * 1000:.0f};"
            f"SET LOCAL idle_in_transaction_session_timeout = {longest_pause * 1000:.0f};"
            # Both would take CPU time from the engine, and the first costs more than it saves.
            f"SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; {first_statement}"
        )

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[Session]:
        session = await self._take()
        is_sound = False
        try:
            yield session
            is_sound = True
        finally:
            self._give_back(session, is_sound=is_sound)

    async def _take(self) -> Session:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return Session(connection, self.role)
        options = {"timeout": self.timeouts.engine_connect, **self.options()}
        with self._as_outage():
            # Without cached statements, each batch is planned for its size, and PgBouncer works.
            connection = await asyncpg.connect(statement_cache_size=0, **options)
            try:
                async with asyncio.timeout(self.timeouts.engine_query):
                    self._role_name = await connection.fetchval("SELECT quote_ident(current_user)")
            except BaseException:
                connection.terminate()
                raise
        return Session(connection, self.role)

    def _give_back(self, session: Session, *, is_sound: bool) -> None:
        if is_sound and len(self._idle) < _MOST_IDLE_CONNECTIONS:
            self._idle.append(session.connection)
        else:
            session.connection.terminate()

    @contextmanager
    def _as_outage(self) -> Iterator[None]:
        try:
            yield
        except asyncpg.InsufficientPrivilegeError as error:
            raise self.missing_grant(str(error)) from None
        except _ERRORS as error:
            self.close()  # if the server has gone, each idle connection would cost another try
            raise Outage(self.role.store, describe(error)) from None


class _Text(msgspec.Struct):
    text: str


def as_json(rows: object) -> str:
    """An argument for `json_to_recordset`."""
    return msgspec.json.encode(rows).decode()
