"""Who owns a Redis key or a Ceph object. The consumer, the sweep and the commands all ask here."""

import re
from collections.abc import Container, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from worker.rules.ids import ID, UUID, InstanceId
from worker.rules.patterns import Pattern

FORMS = "bpm-form-submissions"
MESSAGES = "bpm-message-payloads"
KEYSPACES = (FORMS, MESSAGES)
START_VARIABLES = {"start_form_ceph_key": FORMS, "start_message_payload_storage_key": MESSAGES}
FILES = Pattern("process/", "/*")

_IN_KEYSPACES = tuple(f"{keyspace}:" for keyspace in KEYSPACES)


class Kind(StrEnum):
    TASK_FORM = "task_form"
    SYSTEM_SIGNATURE = "system_signature"
    BATCH_SIGNATURE = "batch_signature"
    START_FORM = "start_form"
    START_DATA = "start_data"
    START_MESSAGE = "start_message"
    INDEX_SET = "index_set"
    ID_SET_ENTRY = "id_set_entry"
    MIGRATION_DRAFT = "migration_draft"
    FILE = "file"
    UNFINISHED_UPLOAD = "unfinished_upload"
    CUSTOM = "custom"
    PERMANENT = "permanent"
    UNRECOGNISED = "unrecognised"


START_KINDS = frozenset({Kind.START_FORM, Kind.START_DATA, Kind.START_MESSAGE})


class Claim(NamedTuple):
    kind: Kind
    owner: str
    """The instance that the name itself points to, or "" if it points to none."""


# The first match wins, so a name has one owner at most. Each line's one group is its kind and its owner.
_KEY_SHAPES = (
    rf"(?:{FORMS}|{MESSAGES}):process/(?P<task_form>{ID})/",
    rf"{FORMS}:process-instance-id:(?P<index_set>{ID})\Z",
    rf"{FORMS}:lowcode_.+start_form_(?i:{UUID})(?P<start_data>)\Z",
    rf"{FORMS}:lowcode_(?P<system_signature>{ID})_{ID}_system_signature_ceph_key\Z",
    rf"{FORMS}:lowcode_(?P<batch_signature>{ID})_",
    rf"{FORMS}:process-definition/[^/]+/start-form/(?i:{UUID})(?P<start_form>)\Z",
    rf"{MESSAGES}:process-definition/[^/]+/start-message/(?i:{UUID})(?P<start_message>)\Z",
    rf"{FORMS}:migration-draft:{UUID}(?P<migration_draft>)\Z",
)
_OBJECT_SHAPES = (
    rf"process/(?P<permanent>{ID})/task/",
    rf"process/(?P<file>{ID})/",
)


class _Shapes:
    def __init__(self, built_in: Sequence[str], custom: Sequence[Pattern]) -> None:
        shapes = [*built_in, *(pattern.regex(f"custom{n}") for n, pattern in enumerate(custom))]
        regex = re.compile("|".join(shapes), re.DOTALL)
        self._match = regex.match
        self._kinds = {n: Kind(group.rstrip("0123456789")) for group, n in regex.groupindex.items()}

    def claim(self, name: str) -> Claim:
        match = self._match(name)
        if match and (group := match.lastindex):
            return Claim(self._kinds[group], match[group])
        return Claim(Kind.UNRECOGNISED, "")

    def owned_by(self, owners: Container[str], names: Iterable[str]) -> list[tuple[str, str]]:
        """The (owner, name) pairs among `names`. Every scanned name passes through here."""
        return [
            (owner, match.string)
            for match in map(self._match, names)
            if match and (owner := match[match.lastindex or 0]) in owners
        ]


class Ownership:
    def __init__(
        self, key_patterns: Sequence[Pattern] = (), object_patterns: Sequence[Pattern] = ()
    ) -> None:
        self.keys = _Shapes(_KEY_SHAPES, key_patterns)
        self.objects = _Shapes(_OBJECT_SHAPES, object_patterns)
        self.object_patterns = (FILES, *object_patterns)
        # Users' patterns never enter a glob: they are matched here, as text.
        self.scan_glob = "*" if key_patterns else "bpm-*"

    def start_key(self, variable: str, value: str) -> str | None:
        """The key that a start variable refers to, if its value is shaped like one."""
        key = f"{START_VARIABLES[variable]}:{value}"
        return key if self.keys.claim(key).kind in START_KINDS else None

    def marks_permanent_bucket(self, name: str) -> bool:
        """Whether an object is named like legal evidence, which the file bucket never holds."""
        return name.startswith("lowcode_") or self.objects.claim(name).kind is Kind.PERMANENT


def why_kept(key: str, claim: Claim, instance: InstanceId, *, is_root: bool) -> str | None:
    """Why a key that is named after an ended instance, or is in its index set, stays. None if it goes."""
    if claim.owner == instance:
        shared = claim.kind is Kind.BATCH_SIGNATURE and not is_root
        return "a parent may still need its signatures" if shared else None
    if claim.kind is Kind.START_DATA and key.startswith(f"{FORMS}:lowcode_{instance}_"):
        return "the id is a definition key, and its set lists other instances' start data"
    return None if in_keyspaces(key) else "its set lists keys outside the platform's keyspaces"


def in_keyspaces(key: str) -> bool:
    return key.startswith(_IN_KEYSPACES)


def index_set(instance: str) -> str:
    return f"{FORMS}:process-instance-id:{instance}"


def id_set_entries(keys: Iterable[str]) -> dict[str, list[str]]:
    """For each id set, the entries that stand for these keys."""
    entries: dict[str, list[str]] = {keyspace: [] for keyspace in KEYSPACES}
    for key in keys:
        keyspace, _, name = key.partition(":")
        if keyspace in entries:
            entries[keyspace].append(name)
    return entries
