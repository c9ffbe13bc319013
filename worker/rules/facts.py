"""Everything that a decision rests on, as immutable values."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from worker.rules.periods import Periods
from worker.rules.verdicts import Decision

UNKNOWN_ROOT = ""
ANY_DEFINITION = ""


class Instance(msgspec.Struct, frozen=True, gc=False):
    """What is known of a process instance: by one source, or by all of them together."""

    id: str
    parent: str | None = None
    root: str = UNKNOWN_ROOT
    """Its highest known ancestor, or its own id if it is a root."""
    definition: str | None = None
    state: str | None = None
    """How it ended. Only evidence sets this."""
    ended_at: float | None = None
    """By its end record, or else when the worker first learned of the end."""
    running: bool = False
    has_receipt: bool = False
    erased_at: float | None = None
    start_traced: bool = False
    only_archived: bool = False
    """The platform's history database knows it, and the engine and the journal do not."""

    @property
    def known(self) -> bool:
        return self.running or self.state is not None

    @property
    def is_child(self) -> bool:
        return self.root not in (self.id, UNKNOWN_ROOT)

    @property
    def tree(self) -> str:
        """The id that its tree goes by."""
        return self.root or self.id


class Tree(msgspec.Struct, frozen=True, gc=False):
    """A root with all that it called, directly or not."""

    running: bool = False
    """Some execution has this root."""
    orphan: str | None = None
    """A running member whose parent has gone, or is not known."""
    members: Mapping[str, str | None] = {}
    """The definition of each member but the root. Gathered only where a decision needs it."""


class Hold(msgspec.Struct, frozen=True):
    """A legal hold that is in force."""

    number: int
    definition: str | None
    instances: frozenset[str]
    open_ended: bool
    """One of its trees may have members that nobody knows."""
    start_definitions: frozenset[str]
    """An untraced start key of one of these definitions could be of a held tree."""


class Vetoes(msgspec.Struct, frozen=True):
    """The holds and the pause, as of one version of the journal."""

    version: int = 0
    paused: bool = False
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class Warrant:
    """On whose word names are deleted, which sets the rules that bind."""

    obeys_periods: bool = True
    forced: frozenset[str] = frozenset()
    """Ids for which an operator has waived the evidence."""
    reviewed: bool = False
    """A person has read each name, which stands in for evidence."""
    copied: bool = False
    """Each name has a verified copy, so no running instance needs the original."""


class RunningPeriod(NamedTuple):
    """A period that keeps some roots."""

    seconds: float
    latest_end: float


@dataclass(frozen=True)
class UntracedFacts:
    """What a sweep has found out about the start keys that no root is known for."""

    definitions: frozenset[str]
    """Those that this registry has run."""
    other_writer: bool
    """Redis holds unexplained task forms."""
    waits: Mapping[str, Decision]
    """For each definition, what keeps an untraced root of it, other than a period."""
    periods: Mapping[str, Sequence[RunningPeriod]] = field(default_factory=dict)
    """For each definition, the periods that its untraced roots are in."""


@dataclass(frozen=True)
class Facts:
    """The facts about some instances, their roots and their trees, at one moment."""

    now: float
    instances: Mapping[str, Instance]
    trees: Mapping[str, Tree]
    warrant: Warrant = Warrant()
    periods: Periods = field(default_factory=Periods)
    vetoes: Vetoes = field(default_factory=Vetoes)
    has_engine: bool = True
    mentions: Container[str] | None = None
    """The UUIDs in running instances' variables. None until a snapshot has been taken."""
    untraced: UntracedFacts | None = None
    gathered_at: float = 0
    """On the monotonic clock, as is `expires_at`."""
    expires_at: float = math.inf

    def has_ended(self, instance: Instance) -> bool:
        return instance.state is not None or instance.id in self.warrant.forced
