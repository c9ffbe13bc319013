"""Whether a consumer takes part in its group, or only looks on."""

from enum import Enum, auto


class Role(Enum):
    """What a consumer may change in Kafka."""

    MEMBER = auto()
    """Joins the group, commits offsets, and creates the worker's own topics."""
    OBSERVER = auto()
    """Reads every partition from the group's offsets, and changes nothing."""
