"""Process trees and their data, named as the platform names them, without the worker's code."""

import json
import random
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

FORMS = "bpm-form-submissions"
MESSAGES = "bpm-message-payloads"
FORM_VARIABLE = "start_form_ceph_key"
MESSAGE_VARIABLE = "start_message_payload_storage_key"
PERSONAL = "personal-data-canary"
"""Stands in every stored value and personal field, so that a leak can be searched for."""

_DEFINITIONS = ("add-lab", "update_school_data", "sign-act")
_TASKS = ("fill-form", "sign-form", "review")
_RECORD_FIELDS = (
    "processInstanceId",
    "superProcessInstanceId",
    "processDefinitionId",
    "processDefinitionKey",
    "processDefinitionName",
    "businessKey",
    "startTime",
    "endTime",
    "startUserId",
    "state",
    "excerptId",
    "completionResult",
)


@dataclass(frozen=True, slots=True)
class Item:
    """One key or object of a simulated registry."""

    kind: str
    name: str
    needed_by: str | None
    """It must stay until this instance ends, and then go. With None it stays for ever."""
    indexed_under: str | None = None

    @property
    def is_object(self) -> bool:
        return self.kind == "file"

    @property
    def is_start_data(self) -> bool:
        return self.kind.startswith("start")


@dataclass(slots=True)
class Instance:
    """One simulated process instance, with its variables and the data that it writes."""

    id: str
    root: str
    parent: str | None = None
    definition: str = "add-lab"
    end_state: str = "COMPLETED"
    variables: dict[str, Any] = field(default_factory=dict)
    items: list[Item] = field(default_factory=list)
    never_waits: bool = False
    """It starts and ends inside one call of a user, so each record tells of its start."""

    def record(self, state: str | None, *, update: bool = False) -> bytes:
        """A history record. Without a state it is a variable update, which names little else.

        ACTIVE is a start, unless it is an `update` of an instance that runs already.
        """
        fields: dict[str, str | None] = dict.fromkeys(_RECORD_FIELDS)
        fields["processInstanceId"] = self.id
        if state is None:
            fields["completionResult"] = PERSONAL
        else:
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            starts = self.never_waits or (state == "ACTIVE" and not update)
            is_root = self.id == self.root
            fields["superProcessInstanceId"] = self.parent
            fields["processDefinitionId"] = f"{self.definition}:3:91ab"
            fields["processDefinitionKey"] = self.definition
            fields["processDefinitionName"] = self.definition
            fields["businessKey"] = PERSONAL if is_root else None
            fields["startTime"] = now if starts else None
            fields["endTime"] = None if state in ("ACTIVE", "SUSPENDED") else now
            fields["startUserId"] = PERSONAL if self.never_waits or (starts and is_root) else None
            fields["state"] = state
        return json.dumps(fields, separators=(",", ":")).encode()


Tree = list[Instance]
"""Parents come before their children."""


def index_set(instance: str) -> str:
    return f"{FORMS}:process-instance-id:{instance}"


def new_id(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def plain(rng: random.Random, *, files: int = 2, instance_id: str | None = None) -> Instance:
    """A root with three indexed task forms, one unindexed signature, and some files."""
    own = instance_id or new_id(rng)
    items = [Item("task form", f"{FORMS}:process/{own}/task/{task}", own, own) for task in _TASKS]
    signature = f"{FORMS}:lowcode_{own}_{new_id(rng)}_system_signature_ceph_key"
    items.append(Item("system signature", signature, own))
    items += [Item("file", f"process/{own}/{new_id(rng)}", own) for _ in range(files)]
    return Instance(own, own, items=items)


def give_start_data(rng: random.Random, root: Instance) -> Instance:
    """Add one of the three kinds of start data, and the variable that names it."""
    token = new_id(rng)
    names = {
        "start form": f"process-definition/{root.definition}/start-form/{token}",
        "start data": f"lowcode_{root.definition}_start_form_{token}",
        "start message": f"process-definition/{root.definition}/start-message/{token}",
    }
    kind = rng.choice(list(names))
    is_message = kind == "start message"
    root.variables[MESSAGE_VARIABLE if is_message else FORM_VARIABLE] = names[kind]
    root.items.append(Item(kind, f"{MESSAGES if is_message else FORMS}:{names[kind]}", root.id))
    return root


def grow(rng: random.Random) -> Tree:
    """A root and up to three descendants, with all seven kinds of data among them."""
    root_id = new_id(rng)
    end_state = rng.choice(["COMPLETED"] * 4 + ["EXTERNALLY_TERMINATED"])
    root = Instance(root_id, root_id, None, rng.choice(_DEFINITIONS), end_state)
    tree = [give_start_data(rng, root)]
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        end_state = rng.choice(["COMPLETED"] * 4 + ["INTERNALLY_TERMINATED"])
        inherited = dict(root.variables) if rng.random() < 0.3 else {}
        child_id = new_id(rng)
        parent = rng.choice(tree)
        tree.append(Instance(child_id, root_id, parent.id, "sign-act", end_state, inherited))
    for instance in tree:
        instance.items += _work_of(rng, instance.id, root_id)
    return tree


def _work_of(rng: random.Random, own: str, root: str) -> list[Item]:
    index = own if rng.random() < 0.8 else None  # older data has no index set
    items = []
    for task in rng.sample(_TASKS, rng.randint(1, 3)):
        kind = "user signature" if task == "sign-form" else "task form"
        items.append(Item(kind, f"{FORMS}:process/{own}/task/{task}", own, index))
    if rng.random() < 0.5:
        name = f"{FORMS}:lowcode_{root}_{own}_system_signature_ceph_key"
        items.append(Item("system signature", name, root, rng.choice([root, None])))
    for number in range(rng.choice([0, 0, 0, 2])):
        name = f"{FORMS}:lowcode_{own}_system_signature_ceph_key_{number}"
        items.append(Item("system signature", name, root, root))
    for _ in range(rng.choice([0, 0, 0, 2])):
        items.append(Item("file", f"process/{root}/{new_id(rng)}", root))
    return items


def bystanders(rng: random.Random) -> list[Item]:
    """What shares the stores and belongs to no instance."""
    return [
        Item("session", f"sessions:{new_id(rng)}", None),
        Item("form schema", "bpm-form-schemas:add-lab", None),
        Item("author's key", f"{FORMS}:notes/{new_id(rng)}", None),
        Item("file", f"templates/{new_id(rng)}.docx", None),
    ]
