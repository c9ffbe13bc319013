"""The format of a dead letter: the original key and value, with Spring Kafka's headers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from worker.rules.events import Record
from worker.rules.rejections import Rejection

_DLT = "kafka_dlt-"
_EXCEPTION = f"{_DLT}exception-fqcn"
_MESSAGE = f"{_DLT}exception-message"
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
    """One record of the dead-letter topic."""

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
            "timestamp": (record.timestamp or 0).to_bytes(8, signed=True),
            "timestamp-type": b"LogAppendTime" if record.timestamp_type else b"CreateTime",
            "consumer-group": group.encode(),
        }
        headers = [(name, value) for name, value in record.headers if not name.startswith(_DLT)]
        headers += [(f"{_DLT}original-{name}", value) for name, value in origin.items()]
        letter = cls(record.key, record.value, tuple(headers), now_in_milliseconds())
        return letter.failed(rejection)

    @classmethod
    def stored_as(cls, record: Record) -> Self:
        return cls(record.key, record.value, tuple(record.headers), record.timestamp)

    def failed(self, rejection: Rejection) -> Self:
        """The same letter, with this failure in place of the last."""
        letter = self._with_header(_EXCEPTION, f"worker.errors.{type(rejection).__name__}")
        return letter._with_header(_MESSAGE, str(rejection))

    def scrubbed(self, scrub: Callable[[str], str]) -> Self:
        """The same letter, without secrets in a message that may quote a server."""
        return self._with_header(_MESSAGE, scrub(self.message)) if self.message else self

    def truncated(self) -> Self:
        """For a topic that will not take it whole. Its headers still lead to the original."""
        headers = {name: _cut(value) for name, value in self.headers if name.startswith(_DLT)}
        headers["bpm-cleanup-truncated"] = b"true"
        # A compacted topic refuses a record without a key, and keeps one record for each key.
        original = self.original
        key = _cut(self.key) or f"{original.topic}-{original.partition}@{original.offset}".encode()
        return replace(self, key=key, value=_cut(self.value), headers=tuple(headers.items()))

    @property
    def reason(self) -> str:
        return _REASONS.get(self._header(_EXCEPTION).decode(errors="replace"), "other")

    @property
    def message(self) -> str:
        """Empty for another program's letter, whose message might quote the record."""
        if self.reason == "other":
            return ""
        return self._header(_MESSAGE).decode(errors="replace")

    @property
    def original(self) -> Original:
        return Original(
            topic=self._header(f"{_DLT}original-topic").decode(errors="replace"),
            partition=self._number("partition"),
            offset=self._number("offset"),
            timestamp=self._number("timestamp"),
            timestamp_type=0,
            key=self.key,
            value=self.value,
            headers=self.headers,
        )

    def _number(self, name: str) -> int:
        # Another program's header may be of any length.
        return int.from_bytes(self._header(f"{_DLT}original-{name}")[-8:], signed=True)

    def _header(self, name: str) -> bytes:
        return dict(self.headers).get(name) or b""

    def _with_header(self, name: str, text: str) -> Self:
        others = (header for header in self.headers if header[0] != name)
        return replace(self, headers=(*others, (name, text.encode(errors="backslashreplace"))))


def now_in_milliseconds() -> int:
    return int(time.time() * 1000)


def _cut(data: bytes | None) -> bytes | None:
    return data and data[:_KEPT_WHEN_TRUNCATED]
