"""Which offsets may be committed: per partition, up to the first unfinished record."""

from collections import defaultdict
from collections.abc import Iterable

from worker.rules.events import Record

Partition = tuple[str, int]


class Ledger:
    def __init__(self) -> None:
        self.read_up_to: dict[Partition, int] = {}
        """Past transaction markers and aborted records too, which are never delivered."""
        self.records = self.bytes = 0
        # Offset to the time it was read. Insertion order is offset order.
        self._unfinished: dict[Partition, dict[int, float]] = defaultdict(dict)

    def begin(self, records: Iterable[Record], now: float) -> None:
        for record in records:
            self._unfinished[record.topic, record.partition][record.offset] = now
            self.records += 1
            self.bytes += _size(record)

    def finish(self, records: Iterable[Record]) -> None:
        for record in records:
            del self._unfinished[record.topic, record.partition][record.offset]
            self.records -= 1
            self.bytes -= _size(record)

    def committable(self) -> dict[Partition, int]:
        return {
            partition: next(iter(self._unfinished[partition]), position)
            for partition, position in self.read_up_to.items()
        }

    def oldest_age(self, now: float) -> float:
        return now - min(
            (next(iter(times.values()), now) for times in self._unfinished.values()), default=now
        )


def _size(record: Record) -> int:
    headers = (
        sum(len(name) + len(value or b"") for name, value in record.headers)
        if record.headers
        else 0
    )
    return len(record.value or b"") + len(record.key or b"") + headers
