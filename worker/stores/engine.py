"""Reads two tables of Camunda's PostgreSQL."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import asyncpg

from worker.errors import Outage, describe
from worker.retry import Retrier
from worker.rules.ids import UUID
from worker.rules.names import START_VARIABLES

_Result = TypeVar("_Result")
_QUERY_DEADLINE, _SNAPSHOT_DEADLINE = 10, 300

# Both would give a short list without any error: a standby lags, and row security hides rows.
_UNFIT = """
    CASE WHEN pg_is_in_recovery() THEN 'this is a standby, which may lag: point engine.dsn at the primary'
         WHEN row_security_active('act_ru_execution') OR row_security_active('act_ru_variable')
         THEN 'row security hides rows from this role: give it BYPASSRLS' END"""
_RUNNING = f"""
    SELECT {_UNFIT}, ARRAY(
        SELECT unnest(ARRAY[proc_inst_id_, root_proc_inst_id_]) FROM act_ru_execution
        WHERE proc_inst_id_ = ANY($1) OR root_proc_inst_id_ = ANY($1))"""
_START_VARIABLES = """
    SELECT v.proc_inst_id_, v.name_, v.text_
    FROM act_ru_variable v JOIN act_ru_execution e ON e.id_ = v.proc_inst_id_
    WHERE v.proc_inst_id_ = ANY($1) AND v.name_ = ANY($2) AND v.text_ IS NOT NULL
      AND v.execution_id_ = e.id_ AND e.root_proc_inst_id_ = e.id_"""
_ALL_INSTANCES = (
    "SELECT proc_inst_id_, root_proc_inst_id_ FROM act_ru_execution WHERE proc_inst_id_ IS NOT NULL"
)
# Every name that the sweep may delete holds a UUID, so no other text can matter.
_ALL_VARIABLES = "SELECT proc_inst_id_, name_, text_ FROM act_ru_variable WHERE text_ ~* $1"


class Variable(NamedTuple):
    instance: str
    name: str
    text: str


@dataclass
class Snapshot:
    roots: dict[str, str] = field(default_factory=dict)
    """Each running instance, and its root."""
    start_variables: list[Variable] = field(default_factory=list)
    held: set[str] = field(default_factory=set)
    """The names that variables hold."""


class Engine:
    def __init__(self, dsn: str, retrier: Retrier) -> None:
        self._dsn, self._retrier = dsn, retrier
        self._idle: list[asyncpg.Connection[Any]] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def running(self, instances: Collection[str]) -> set[str]:
        """Those that some execution still has as its instance or its root."""

        async def query(connection: "asyncpg.Connection[Any]") -> set[str]:
            ((unfit, found),) = await connection.fetch(_RUNNING, list(instances))
            _refuse_if(unfit)
            return set(found).intersection(instances)

        return await self._call("running", _QUERY_DEADLINE, query)

    async def start_variables(self, instances: Collection[str]) -> list[Variable]:
        """The start variables of those instances that are running roots."""

        async def query(connection: "asyncpg.Connection[Any]") -> list[Variable]:
            rows = await connection.fetch(_START_VARIABLES, list(instances), list(START_VARIABLES))
            return [Variable(*row) for row in rows]

        return await self._call("start_variables", _QUERY_DEADLINE, query)

    async def snapshot(self, names_in: Callable[[str], Collection[str]]) -> Snapshot:
        """Both tables at one moment, whole or not at all. Only the names in a variable's text are kept."""

        async def query(connection: "asyncpg.Connection[Any]") -> Snapshot:
            snapshot = Snapshot()
            await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            _refuse_if(await connection.fetchval(f"SELECT {_UNFIT}"))
            async for instance, root in connection.cursor(_ALL_INSTANCES, prefetch=2000):
                if root or instance not in snapshot.roots:
                    snapshot.roots[instance] = root or instance
            async for instance, name, text in connection.cursor(
                _ALL_VARIABLES, UUID, prefetch=2000
            ):
                snapshot.held.update(names_in(text))
                if name in START_VARIABLES:
                    snapshot.start_variables.append(Variable(instance, name, text))
            await connection.execute("COMMIT")
            return snapshot

        return await self._call("snapshot", _SNAPSHOT_DEADLINE, query)

    async def _call(
        self,
        operation: str,
        deadline: float,
        query: Callable[["asyncpg.Connection[Any]"], Awaitable[_Result]],
    ) -> _Result:
        # asyncpg's pool says goodbye politely, and so hangs on a frozen server.
        async def attempt() -> _Result:
            connection = None
            try:
                connection = self._idle.pop() if self._idle else await self._connect()
                async with asyncio.timeout(deadline):
                    result = await query(connection)
                self._idle.append(connection)
                connection = None
                return result
            except (
                asyncpg.PostgresError,
                asyncpg.InterfaceError,
                asyncpg.InternalClientError,
                OSError,
            ) as error:
                raise Outage("engine", describe(error)) from None
            finally:
                if connection:
                    connection.terminate()

        return await self._retrier.call("engine", operation, attempt)

    async def _connect(self) -> "asyncpg.Connection[Any]":
        try:
            # Without cached statements, each batch is planned for its own size, and PgBouncer works.
            return await asyncpg.connect(
                self._dsn,
                timeout=5,
                statement_cache_size=0,
                server_settings={"application_name": "bpm-cleanup"},
            )
        except ValueError:  # its message can quote the password
            raise Outage(
                "engine", "engine.dsn is not a valid URL: percent-encode the password"
            ) from None


def _refuse_if(unfit: str | None) -> None:
    if unfit:
        raise Outage("engine", unfit)
