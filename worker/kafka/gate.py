"""How the rest of the worker stops the consumer, and learns what it has committed."""

from collections.abc import Mapping
from typing import Protocol


class Gate(Protocol):
    """Asked before each poll and each commit, so none of its methods may wait."""

    def stamp(self) -> str | None:
        """The metadata for offset commits. When it changes, the offsets are committed again.

        While it is None, the consumer stays in its group, but reads and commits nothing.
        """

    def remembered(self, topic: str, partition: int) -> int | None:
        """Where the group was last known to be. Asked when Kafka has forgotten."""

    def committed(self, offsets: Mapping[tuple[str, int], int]) -> None:
        """Told of each successful commit."""


class OpenGate:
    """The gate of a worker without a journal: always open, and without a memory."""

    def stamp(self) -> str | None:
        return ""

    def remembered(self, topic: str, partition: int) -> int | None:
        return None

    def committed(self, offsets: Mapping[tuple[str, int], int]) -> None:
        pass
