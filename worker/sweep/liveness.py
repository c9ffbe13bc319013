"""Judges a stored name against one snapshot of the engine."""

import re
from enum import Enum, auto

from worker.rules.ids import UUID, is_uuid
from worker.rules.names import START_KINDS, Claim, Kind, Ownership
from worker.stores.engine import Snapshot

_has_uuid = re.compile(UUID, re.IGNORECASE).search
_words = re.compile(r"""[^\s"'\\,;\[\]{}()<>=]+""").findall


class Verdict(Enum):
    LIVE = auto()
    DEAD = auto()
    UNRECOGNISED = auto()


def names_in(text: str) -> list[str]:
    """The names that a variable may hold: its whole text, or a part of a list or a JSON text."""
    return [text, *filter(_has_uuid, _words(text.replace("\\/", "/")))]


class Liveness:
    def __init__(self, snapshot: Snapshot, ownership: Ownership) -> None:
        self.snapshot = snapshot
        self.running = {instance.lower() for pair in snapshot.roots.items() for instance in pair}
        self.start_keys = {
            key: variable.instance
            for variable in snapshot.start_variables
            if (key := ownership.start_key(variable.name, variable.text))
        }
        """Each start key in use, and an instance that holds it."""
        self.indexed: set[str] = set()
        """Members of running instances' index sets that are not named after a running instance."""

    def judge(self, name: str, claim: Claim) -> Verdict:
        kind, owner = claim
        if owner in self.running or name in self.indexed or self._is_held(name):
            return Verdict.LIVE
        if kind is Kind.SYSTEM_SIGNATURE and name.split("_")[2] in self.running:
            return Verdict.LIVE  # the child that signed outlives its root
        if kind in START_KINDS or kind is Kind.MIGRATION_DRAFT:
            return Verdict.DEAD
        # Anything else in that place could be a definition key or an author's own word.
        return (
            Verdict.DEAD if kind is not Kind.PERMANENT and is_uuid(owner) else Verdict.UNRECOGNISED
        )

    def _is_held(self, name: str) -> bool:
        """Variables hold a key's name without its keyspace."""
        return name in self.snapshot.held or name.partition(":")[2] in self.snapshot.held
