"""Reads the records of the history topic and the request topic."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from worker.rules.ids import InstanceId
from worker.rules.rejections import UnknownState, UnreadableRecord

EndState = Literal["COMPLETED", "EXTERNALLY_TERMINATED", "INTERNALLY_TERMINATED"]
END_STATES: tuple[EndState, ...] = ("COMPLETED", "EXTERNALLY_TERMINATED", "INTERNALLY_TERMINATED")

_Body = TypeVar("_Body")


class Record(Protocol):
    topic: str
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Lineage(Enum):
    ROOT = auto()
    CHILD = auto()
    UNKNOWN = auto()


@dataclass(slots=True)
class End:
    """An instance to clean. A request or a purge has no state, and shows no lineage."""

    id: InstanceId
    at: float
    state: str | None = None
    lineage: Lineage = Lineage.UNKNOWN


@dataclass(slots=True)
class Start:
    id: str
    is_root: bool


class SweepRequest:
    pass


class _History(msgspec.Struct, rename="camel", gc=False):
    """The personal fields are left out, so they are never decoded."""

    state: str | None = None
    process_instance_id: Any = None
    super_process_instance_id: Any = msgspec.UNSET
    end_time: Any = None


class _Request(msgspec.Struct, rename="camel"):
    process_instance_id: Any = msgspec.UNSET
    job: str | None = None


_HISTORY = msgspec.json.Decoder(_History)
_REQUEST = msgspec.json.Decoder(_Request)


def read_history(record: Record, states: Collection[str] = END_STATES) -> End | Start | None:
    """What a history record says, or None if it calls for nothing. Raises `Rejection`."""
    if record.value is None:
        return None
    body = _decode(_HISTORY, record.value)
    state = body.state
    if state is None:
        return None
    instance, parent = body.process_instance_id, body.super_process_instance_id
    if state == "ACTIVE":
        return Start(instance, parent is None) if isinstance(instance, str) else None
    if state in states:
        # A field that is missing does not show that there is no parent.
        lineage = Lineage.ROOT if parent is None else Lineage.CHILD if parent else Lineage.UNKNOWN
        return End(InstanceId(instance), _end_time(record, body.end_time), state, lineage)
    if state == "SUSPENDED" or state in END_STATES:
        return None
    raise UnknownState(f"state is none of ACTIVE, SUSPENDED, {', '.join(END_STATES)}")


def read_request(record: Record) -> End | SweepRequest | None:
    """What a request asks for, or None for a tombstone. Raises `Rejection`."""
    if record.value is None:
        return None
    body = _decode(_REQUEST, record.value)
    names_instance = body.process_instance_id is not msgspec.UNSET
    if body.job == "sweep" and not names_instance:
        return SweepRequest()
    if body.job is None and names_instance:
        return End(InstanceId(body.process_instance_id), _end_time(record))
    raise UnreadableRecord('a request is either {"processInstanceId": "..."} or {"job": "sweep"}')


def _decode(decoder: msgspec.json.Decoder[_Body], value: bytes) -> _Body:
    try:
        return decoder.decode(value)
    except msgspec.DecodeError as error:  # its message gives positions and types, never content
        raise UnreadableRecord(str(error)) from None
    except (UnicodeDecodeError, RecursionError):
        raise UnreadableRecord("not UTF-8, or nested too deeply") from None


def _end_time(record: Record, stated: Any = None) -> float:
    at = record.timestamp / 1000
    with suppress(TypeError, ValueError, OverflowError):
        moment = datetime.fromisoformat(stated)
        if moment.tzinfo:
            at = moment.timestamp()
    # A clock that runs ahead must not hold a partition.
    return min(at, time.time())
