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


@dataclass(frozen=True, slots=True)
class Item:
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
    id: str
    root: str
    parent: str | None = None
    definition: str = "add-lab"
    end_state: str = "COMPLETED"
    variables: dict[str, Any] = field(default_factory=dict)
    items: list[Item] = field(default_factory=list)

    def record(self, state: str | None) -> bytes:
        """A history record. Without a state it is a variable update, which never names the parent."""
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        fields = {
            "processInstanceId": self.id,
            "superProcessInstanceId": self.parent if state else None,
            "processDefinitionId": f"{self.definition}:3:91ab",
            "processDefinitionKey": self.definition,
            "processDefinitionName": self.definition.title(),
            "businessKey": PERSONAL,
            "startTime": now if state == "ACTIVE" else None,
            "endTime": now if state not in (None, "ACTIVE", "SUSPENDED") else None,
            "startUserId": PERSONAL if state == "ACTIVE" else None,
            "state": state,
            "excerptId": None,
            "completionResult": None,
        }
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
    items += [
        Item(
            "system signature",
            f"{FORMS}:lowcode_{own}_{new_id(rng)}_system_signature_ceph_key",
            own,
        )
    ]
    items += [Item("file", f"process/{own}/{new_id(rng)}", own) for _ in range(files)]
    return Instance(own, own, items=items)


def give_start_data(rng: random.Random, root: Instance) -> Instance:
    definition, token = root.definition, new_id(rng)
    form, message = "start_form_ceph_key", "start_message_payload_storage_key"
    kind, variable, keyspace, name = rng.choice(
        [
            ("start form", form, FORMS, f"process-definition/{definition}/start-form/{token}"),
            ("start data", form, FORMS, f"lowcode_{definition}_start_form_{token}"),
            (
                "start message",
                message,
                MESSAGES,
                f"process-definition/{definition}/start-message/{token}",
            ),
        ]
    )
    root.variables[variable] = name
    root.items.append(Item(kind, f"{keyspace}:{name}", root.id))
    return root


def grow(rng: random.Random) -> Tree:
    """A root and up to three descendants, with all seven kinds of data among them."""
    root_id = new_id(rng)
    end_state = rng.choice(["COMPLETED"] * 4 + ["EXTERNALLY_TERMINATED"])
    tree = [
        give_start_data(rng, Instance(root_id, root_id, None, rng.choice(_DEFINITIONS), end_state))
    ]
    for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
        end_state = rng.choice(["COMPLETED"] * 4 + ["INTERNALLY_TERMINATED"])
        handed_down = dict(tree[0].variables) if rng.random() < 0.3 else {}
        tree.append(
            Instance(new_id(rng), root_id, rng.choice(tree).id, "sign-act", end_state, handed_down)
        )
    for instance in tree:
        instance.items += _work_of(rng, instance.id, root_id)
    return tree


def _work_of(rng: random.Random, own: str, root: str) -> list[Item]:
    indexed = rng.random() < 0.8  # older data has no index set
    items = [
        Item(
            "user signature" if task == "sign-form" else "task form",
            name,
            own,
            own if indexed else None,
        )
        for task in rng.sample(_TASKS, rng.randint(1, 3))
        for name in [f"{FORMS}:process/{own}/task/{task}"]
    ]
    if rng.random() < 0.5:
        name = f"{FORMS}:lowcode_{root}_{own}_system_signature_ceph_key"
        items.append(Item("system signature", name, root, rng.choice([root, None])))
    for number in range(rng.choice([0, 0, 0, 2])):
        name = f"{FORMS}:lowcode_{own}_system_signature_ceph_key_{number}"
        items.append(Item("system signature", name, root, root))
    return items + [
        Item("file", f"process/{root}/{new_id(rng)}", root) for _ in range(rng.choice([0, 0, 0, 2]))
    ]


def bystanders(rng: random.Random) -> list[Item]:
    """What shares the stores and belongs to no instance."""
    return [
        Item("session", f"sessions:{new_id(rng)}", None),
        Item("form schema", "bpm-form-schemas:add-lab", None),
        Item("author's key", f"{FORMS}:notes/{new_id(rng)}", None),
        Item("file", f"templates/{new_id(rng)}.docx", None),
    ]
