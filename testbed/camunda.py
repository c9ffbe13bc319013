"""The engine's database, with Camunda's own schema."""

import zipfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from testbed.servers.jars import CAMUNDA, jars
from testbed.trees import PERSONAL, Instance

READER, READER_PASSWORD = "bpm_cleanup", "engine-secret"
_SCHEMA = "org/camunda/bpm/engine/db/create/activiti.postgres.create.engine.sql"
GRANT = f"""
    GRANT SELECT (id_, proc_inst_id_, root_proc_inst_id_) ON act_ru_execution TO {READER};
    GRANT SELECT (proc_inst_id_, execution_id_, name_, text_) ON act_ru_variable TO {READER};"""


class Camunda:
    def __init__(self, server_dsn: str, database: str) -> None:
        self._server_dsn, self._database = server_dsn, database
        self.reader_dsn = self.reader_dsn_on(server_dsn)

    def reader_dsn_on(self, server_dsn: str) -> str:
        address = urlsplit(server_dsn).netloc.rpartition("@")[2]
        return f"postgresql://{READER}:{READER_PASSWORD}@{address}/{self._database}"

    async def create(self) -> None:
        async with _connection(self._server_dsn) as server:
            if await server.fetchval(
                "SELECT 1 FROM pg_database WHERE datname = $1", self._database
            ):
                return
            if not await server.fetchval("SELECT 1 FROM pg_roles WHERE rolname = $1", READER):
                await server.execute(f"CREATE ROLE {READER} LOGIN PASSWORD '{READER_PASSWORD}'")
            await server.execute(f'CREATE DATABASE "{self._database}"')
        with zipfile.ZipFile(next(jars(CAMUNDA, alone=True).glob("camunda-engine-*.jar"))) as jar:
            await self.execute(jar.read(_SCHEMA).decode() + GRANT)

    async def execute(self, sql: str, *arguments: object) -> None:
        async with self._connect() as database:
            await database.execute(sql, *arguments)

    async def start(self, instances: Sequence[Instance]) -> None:
        executions = [(i.id, i.id, i.root, None) for i in instances]
        tokens = [(f"{i.id}:token", i.id, i.root, i.id) for i in instances]
        variables = [
            (f"{i.id}:{number}", "string", name, i.id, i.id, i.id, text)
            for i in instances
            for number, (name, text) in enumerate({"initiator": PERSONAL, **i.variables}.items())
        ]
        async with self._connect() as database, database.transaction():
            columns = ["id_", "proc_inst_id_", "root_proc_inst_id_", "parent_id_"]
            await database.copy_records_to_table(
                "act_ru_execution", records=executions + tokens, columns=columns
            )
            columns = [
                "id_",
                "type_",
                "name_",
                "execution_id_",
                "proc_inst_id_",
                "var_scope_",
                "text_",
            ]
            await database.copy_records_to_table(
                "act_ru_variable", records=variables, columns=columns
            )

    async def end(self, instances: Sequence[Instance]) -> None:
        async with self._connect() as database, database.transaction():
            await database.execute(
                "SET LOCAL session_replication_role = replica"
            )  # no foreign-key scans
            for table in ("act_ru_variable", "act_ru_execution"):
                await database.execute(
                    f"DELETE FROM {table} WHERE proc_inst_id_ = ANY($1)", [i.id for i in instances]
                )

    def _connect(self) -> Any:
        return _connection(f"{self._server_dsn}/{self._database}")


@asynccontextmanager
async def _connection(dsn: str) -> AsyncIterator[Any]:
    connection = await asyncpg.connect(dsn)
    try:
        yield connection
    finally:
        connection.terminate()
