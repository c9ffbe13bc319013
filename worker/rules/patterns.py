"""Users' own name patterns, such as `reports/{id}/*`."""

import re
from dataclasses import dataclass
from typing import Self

from worker.rules.ids import ID


@dataclass(frozen=True)
class Pattern:
    """Literal text, the id, then text in which `*`, and nothing else, is a wildcard."""

    head: str
    tail: str

    @classmethod
    def for_keys(cls, text: str) -> Self:
        if text.count("{id}") != 1:
            raise ValueError(f"{text!r} must hold {{id}} exactly once, as in reports/{{id}}/*")
        head, tail = text.split("{id}")
        if "*" in head:
            raise ValueError(f"{text!r} has a * before {{id}}, so one name could match several ids")
        if not head or not _delimits(head[-1]) or (tail and not _delimits(tail[0])):
            raise ValueError(f"{text!r} needs a delimiter such as / or : on each side of {{id}}")
        return cls(head, tail)

    @classmethod
    def for_objects(cls, text: str) -> Self:
        pattern = cls.for_keys(text + "*" if text.endswith("/") else text)
        if not pattern.tail:
            raise ValueError(f"{text!r} needs a delimiter such as / after {{id}}")
        return pattern

    def prefix(self, instance: str) -> str:
        return self.head + instance + self.tail.partition("*")[0]

    def regex(self, group: str) -> str:
        tail = ".*".join(map(re.escape, self.tail.split("*")))
        return rf"{re.escape(self.head)}(?P<{group}>{ID}){tail}\Z"


def _delimits(character: str) -> bool:
    return not character.isalnum() and character not in "-*?["
