"""Reads Camunda's own tables. No variable's value leaves the database, start keys aside."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from worker.rules.events import END_STATES
from worker.rules.facts import Instance
from worker.rules.ids import UUID, IdSet
from worker.rules.names import START_VARIABLES
from worker.stores.postgres import Database, Role, Session

_COLUMNS = {
    "act_ru_execution": "id_, proc_inst_id_, root_proc_inst_id_",
    "act_ru_variable": "proc_inst_id_, execution_id_, name_, text_, bytearray_id_",
    "act_ge_bytearray": "id_, bytes_",
    "act_hi_procinst": "proc_inst_id_, root_proc_inst_id_, super_process_instance_id_, "
    "proc_def_key_, state_, start_time_, end_time_",
}
_HIDES_ROWS = " OR ".join(f"row_security_active('{table}')" for table in _COLUMNS)

ENGINE = Role(
    store="engine",
    grants="".join(
        f"GRANT SELECT ({columns}) ON {table} TO {{role}};\n" for table, columns in _COLUMNS.items()
    )
    + "CREATE SCHEMA IF NOT EXISTS bpm_cleanup AUTHORIZATION {role};\n",
    # Both would give a short list without any error.
    unfit=f"""CASE
        WHEN pg_is_in_recovery()
        THEN 'this is a standby, which may lag: point engine.dsn at the primary'
        WHEN {_HIDES_ROWS}
        THEN 'row security hides rows from this role: give it BYPASSRLS' END""",
)

END_STATE = f"""CASE
    WHEN end_time_ IS NULL THEN NULL
    WHEN state_ IN {END_STATES} THEN state_
    ELSE 'COMPLETED' END"""
"""Of a row of act_hi_procinst. Its end time shows that it is finished; some have no state."""

_INSTANCES = f"""
    SELECT DISTINCT proc_inst_id_ AS id, NULL AS parent, coalesce(root_proc_inst_id_, '') AS root,
        NULL AS definition, NULL AS state, true AS running
    FROM act_ru_execution WHERE proc_inst_id_ = ANY($1::text[])
    UNION ALL
    SELECT proc_inst_id_, super_process_instance_id_,
        coalesce(root_proc_inst_id_, super_process_instance_id_, proc_inst_id_),
        proc_def_key_, {END_STATE}, false
    FROM act_hi_procinst WHERE proc_inst_id_ = ANY($1::text[])"""

_RUNNING_TREES = """
    SELECT e.root_proc_inst_id_ AS root, min(e.proc_inst_id_) FILTER (
        WHERE e.proc_inst_id_ <> e.root_proc_inst_id_ AND NOT EXISTS (
            SELECT FROM act_hi_procinst h
            JOIN act_ru_execution parent ON parent.id_ = h.super_process_instance_id_
            WHERE h.proc_inst_id_ = e.proc_inst_id_)) AS orphan
    FROM act_ru_execution e WHERE e.root_proc_inst_id_ = ANY($1::text[])
    GROUP BY 1"""

_MEMBERS = """
    SELECT root_proc_inst_id_ AS root, proc_inst_id_ AS id, proc_def_key_ AS definition
    FROM act_hi_procinst
    WHERE root_proc_inst_id_ = ANY($1::text[]) AND proc_inst_id_ <> root_proc_inst_id_
    UNION ALL
    SELECT DISTINCT root_proc_inst_id_, proc_inst_id_, NULL FROM act_ru_execution
    WHERE root_proc_inst_id_ = ANY($1::text[]) AND proc_inst_id_ <> root_proc_inst_id_"""

_START_VARIABLES = f"""
    SELECT v.proc_inst_id_ AS root, v.name_ AS name, v.text_ AS text
    FROM act_ru_variable v JOIN act_ru_execution e ON e.id_ = v.proc_inst_id_
    WHERE v.name_ IN {tuple(START_VARIABLES)} AND v.text_ IS NOT NULL
        AND v.execution_id_ = e.id_ AND e.root_proc_inst_id_ = e.id_"""

_RUNNING_IDS = "SELECT DISTINCT proc_inst_id_ FROM act_ru_execution WHERE proc_inst_id_ IS NOT NULL"

# A large value is searched in overlapping pieces, as a search takes many times its text's size.
_PIECE = 4 * 2**20
_TEXTS = f"""
    SELECT text_ COLLATE "C" AS text FROM act_ru_variable WHERE proc_inst_id_ IS NOT NULL
    UNION ALL
    SELECT encode(substring(b.bytes_ FROM start FOR {_PIECE + 36}), 'escape')
    FROM act_ru_variable v JOIN act_ge_bytearray b ON b.id_ = v.bytearray_id_,
        generate_series(1, length(b.bytes_), {_PIECE}) start
    WHERE v.proc_inst_id_ IS NOT NULL"""

# The regular expression alone would give the same UUIDs at twice the cost. LIKE spares it the
# words that have none, and those that have just one at their end, as keys and JSON values do.
_MAY_HAVE_UUID = "'%-____-____-____-%'"
_WORDS = f"""
    SELECT unnest(string_to_array(text, '"')) AS word FROM ({_TEXTS}) texts
    WHERE text LIKE {_MAY_HAVE_UUID}"""
_UUIDS = f"""
    SELECT unnest(CASE
        WHEN right(word, 36) LIKE '________-____-____-____-____________'
            AND ltrim(right(word, 36), '0123456789abcdef-') = ''
            AND left(word, -28) NOT LIKE {_MAY_HAVE_UUID}
        THEN ARRAY[right(word, 36)]
        ELSE ARRAY(SELECT found[1] FROM regexp_matches(lower(word), '{UUID}', 'g') found) END)
    FROM ({_WORDS}) words WHERE word LIKE {_MAY_HAVE_UUID}"""
_MENTIONS = f"SELECT DISTINCT * FROM ({_UUIDS}) uuids"


class Member(msgspec.Struct, gc=False):
    """An instance of a tree, other than its root."""

    root: str
    id: str
    definition: str | None


class RunningTree(msgspec.Struct, gc=False):
    """A tree in which something runs."""

    root: str
    orphan: str | None


class StartVariable(msgspec.Struct, gc=False):
    """The variable in which a running root holds the name of its start key."""

    root: str
    name: str
    text: str


class TimedIds(NamedTuple):
    """Ids, and how long the query took, which is at least its CPU time."""

    ids: IdSet
    seconds: float


class _Age(msgspec.Struct, gc=False):
    id: str
    seconds: float


class _IdGroup(msgspec.Struct, gc=False):
    prefix: str
    ids: str


@dataclass(frozen=True)
class Engine:
    """What runs, and what the engine's history says has ended."""

    database: Database

    async def check_grants(self) -> None:
        reads = (
            f"EXISTS (SELECT {columns} FROM {table} LIMIT 0)" for table, columns in _COLUMNS.items()
        )
        await self.database.read("probe", object, f"SELECT {' OR '.join(reads)}")

    async def instances(self, ids: Collection[str]) -> list[Instance]:
        """An instance may come twice: from the running ones, and from the history."""
        return await self.database.read("instances", Instance, _INSTANCES, list(ids))

    async def running_trees(self, roots: Collection[str]) -> list[RunningTree]:
        return await self.database.read("running_trees", RunningTree, _RUNNING_TREES, list(roots))

    async def members(self, roots: Collection[str]) -> list[Member]:
        return await self.database.read("members", Member, _MEMBERS, list(roots))

    async def start_variables(self, roots: Collection[str]) -> list[StartVariable]:
        query = f"{_START_VARIABLES} AND v.proc_inst_id_ = ANY($1::text[])"
        return await self.database.read("start_variables", StartVariable, query, list(roots))

    async def running(self) -> list[str]:
        return await self.database.column("running", _RUNNING_IDS)

    async def ages(self, ids: Collection[str]) -> dict[str, float]:
        """Seconds since each ended or, if it runs, began. The engine's zone can shift them."""
        query = """
            SELECT proc_inst_id_ AS id,
                extract(epoch FROM localtimestamp - coalesce(end_time_, start_time_)) AS seconds
            FROM act_hi_procinst WHERE proc_inst_id_ = ANY($1::text[])"""
        rows = await self.database.read("ages", _Age, query, list(ids))
        return {row.id: max(row.seconds, 0) for row in rows}

    async def running_ids(self) -> IdSet:
        return (await self._id_set("running_ids", _RUNNING_IDS)).ids

    async def mentions(self) -> TimedIds:
        """Every UUID in a running instance's variables, in lower case, from one snapshot."""
        return await self._id_set("mentions", _MENTIONS)

    async def definitions(self) -> list[str]:
        query = "SELECT DISTINCT proc_def_key_ FROM act_hi_procinst WHERE proc_def_key_ IS NOT NULL"
        return await self.database.column("definitions", query)

    async def keeps_history(self) -> bool:
        query = "SELECT proc_inst_id_ FROM act_hi_procinst LIMIT 1"
        return bool(await self.database.read("keeps_history", object, query))

    async def _id_set(self, operation: str, query: str) -> TimedIds:
        grouped = f"""
            SELECT left(id, {IdSet.PREFIX}) AS prefix, ',' || string_agg(id, ',') || ',' AS ids
            FROM ({query}) found (id) GROUP BY 1"""

        async def read(session: Session) -> TimedIds:
            started = time.monotonic()
            groups = await session.read(_IdGroup, grouped)
            ids = IdSet({group.prefix: group.ids for group in groups})
            return TimedIds(ids, time.monotonic() - started)

        return await self.database.transact(operation, read, is_long=True)
