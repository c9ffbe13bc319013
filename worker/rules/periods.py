"""How long the data of an ended instance is kept on purpose."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self


class Retention(Protocol):
    """One entry of `cleanup.retention`."""

    @property
    def state(self) -> str | None: ...
    @property
    def definition(self) -> str | None: ...
    @property
    def keep(self) -> float: ...


class Category(NamedTuple):
    """All that an instance's period depends on.

    The journal stores this and not a due date, so an edit applies without rewriting a row.
    """

    state: str | None
    definition: str | None
    root_definition: str | None

    def dump(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def load(cls, text: str) -> Self:
        return cls(*json.loads(text))


@dataclass(frozen=True)
class Periods:
    """`cleanup.delay`, `cleanup.retention` and `cleanup.states`. By default nothing is kept."""

    delay: float = 0
    retention: Sequence[Retention] = ()
    states_left_out: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.delay or self.retention or self.states_left_out)

    def seconds(self, category: Category) -> float:
        """The longest period that applies. A state that is left out is kept for ever."""
        if category.state in self.states_left_out:
            return math.inf
        return max([self.delay, *(rule.keep for rule in self.retention if _fits(rule, category))])


def _fits(rule: Retention, category: Category) -> bool:
    definitions = (category.definition, category.root_definition)
    if rule.state not in (None, category.state):
        return False
    # A definition that is not known could be the rule's.
    return rule.definition is None or rule.definition in definitions or None in definitions
