"""The format of a dead letter: the original key and value, with Spring Kafka's headers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from worker.rules.events import Record
from worker.rules.rejections import Rejection

_DLT = "kafka_dlt-"
_FAILURE = (f"{_DLT}exception-fqcn", f"{_DLT}exception-message")
_TIMESTAMP_TYPES = ("CreateTime", "LogAppendTime")
_REASONS = {f"worker.errors.{kind.__name__}": kind.reason for kind in Rejection.__subclasses__()}
_KEPT_WHEN_TRUNCATED = 4096

Headers = tuple[tuple[str, bytes | None], ...]


@dataclass
class Original:
    """The record that a letter was made from."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True)
class Letter:
    key: bytes | None
    value: bytes | None
    headers: Headers
    timestamp: int
    """When it was first written, in milliseconds. Retention counts from here."""

    @classmethod
    def about(cls, record: Record, rejection: Rejection, group: str) -> Self:
        origin = {
            "topic": record.topic.encode(),
            "partition": record.partition.to_bytes(4),
            "offset": record.offset.to_bytes(8),
            "timestamp": record.timestamp.to_bytes(8, signed=True),
            "timestamp-type": _TIMESTAMP_TYPES[record.timestamp_type].encode(),
            "consumer-group": group.encode(),
        }
        headers = [header for header in record.headers if not header[0].startswith(_DLT)]
        headers += [(f"{_DLT}original-{name}", value) for name, value in origin.items()]
        return cls(record.key, record.value, tuple(headers), int(time.time() * 1000)).failed(
            rejection
        )

    @classmethod
    def stored_as(cls, record: Record) -> Self:
        return cls(record.key, record.value, tuple(record.headers), record.timestamp)

    def failed(self, rejection: Rejection) -> Self:
        """The same letter, with this failure in place of the last."""
        failure = (f"worker.errors.{type(rejection).__name__}".encode(), str(rejection).encode())
        others = (header for header in self.headers if header[0] not in _FAILURE)
        return replace(self, headers=(*others, *zip(_FAILURE, failure, strict=True)))

    def truncated(self) -> Self:
        """For a topic that will not take it whole. Its headers still lead to the original."""
        headers = [header for header in self.headers if header[0].startswith(_DLT)]
        key, value = (part and part[:_KEPT_WHEN_TRUNCATED] for part in (self.key, self.value))
        return replace(
            self, key=key, value=value, headers=(*headers, ("bpm-cleanup-truncated", b"true"))
        )

    @property
    def reason(self) -> str:
        return _REASONS.get(self._header("exception-fqcn").decode(errors="replace"), "other")

    @property
    def message(self) -> str:
        """Empty for another program's letter, whose message might quote the record."""
        return (
            ""
            if self.reason == "other"
            else self._header("exception-message").decode(errors="replace")
        )

    @property
    def original(self) -> Original:
        partition, offset, timestamp = (
            int.from_bytes(self._header(f"original-{name}"), signed=True)
            for name in ("partition", "offset", "timestamp")
        )
        topic = self._header("original-topic").decode(errors="replace")
        return Original(topic, partition, offset, timestamp, 0, self.key, self.value, self.headers)

    def _header(self, name: str) -> bytes:
        return dict(self.headers).get(_DLT + name) or b""
