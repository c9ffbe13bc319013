"""Which offsets may be committed: per partition, up to the first unfinished record."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from worker.rules.events import Record

Partition = tuple[str, int]


class Ledger:
    """The records that have been read and not finished, with their number and size."""

    def __init__(self) -> None:
        self.read_up_to: dict[Partition, int] = {}
        """Past transaction markers and aborted records too, which are never delivered."""
        self.records = 0
        self.bytes = 0
        # Offset to the time it was read. Insertion order is offset order.
        self._unfinished: dict[Partition, dict[int, float]] = defaultdict(dict)

    def begin(self, records: Sequence[Record], now: float) -> None:
        for record in records:
            self._unfinished[record.topic, record.partition][record.offset] = now
        self.records += len(records)
        self.bytes += size_of(records)

    def finish(self, records: Sequence[Record]) -> None:
        for record in records:
            del self._unfinished[record.topic, record.partition][record.offset]
        self.records -= len(records)
        self.bytes -= size_of(records)

    def committable(self) -> dict[Partition, int]:
        return {
            partition: next(iter(self._unfinished[partition]), position)
            for partition, position in self.read_up_to.items()
        }

    def oldest_age(self, now: float) -> float:
        firsts = (next(iter(times.values()), now) for times in self._unfinished.values())
        return now - min(firsts, default=now)


def size_of(records: Iterable[Record]) -> int:
    """The bytes of their keys, values and headers."""
    size = 0
    for record in records:
        size += len(record.value or b"") + len(record.key or b"")
        for name, value in record.headers:
            size += len(name) + len(value or b"")
    return size
