"""What the service tasks of Engine.java's models do, inside the engine's transaction."""

import uuid
from dataclasses import dataclass
from typing import Any

from testbed.engine.jvm import Message
from testbed.engine.storage import Storage, tree_of
from testbed.trees import FORM_VARIABLE, FORMS, MESSAGE_VARIABLE, MESSAGES, PERSONAL

_SIGNATURE_VARIABLE = "system_signature_storage_key"
_SIGNATURE_LISTS = ("signatures", "child_signatures")


def serve(storage: Storage, call: Message) -> Message:
    task = ServiceTask(storage, call["instance"], call["root"], call["variables"])
    return dict(getattr(task, call["service"])())


@dataclass(frozen=True)
class ServiceTask:
    """One service task of one instance. Each public method is a service, and gives the reply."""

    storage: Storage
    instance: str
    root: str
    variables: dict[str, Any]

    def read(self) -> Message:
        """Read what this process wrote, and what its variables and its start message name."""
        names = [self.variables.get(FORM_VARIABLE), self.variables.get(_SIGNATURE_VARIABLE)]
        for variable in _SIGNATURE_LISTS:
            names += self.variables.get(variable) or []
        needed = self.storage.needs[tree_of(self.root)]
        if message := self.variables.get(MESSAGE_VARIABLE):
            key = f"{MESSAGES}:{message}"
            needed.add(key)
            names.append(self.storage.payload(key).get("signature"))
        needed.update(f"{FORMS}:{name}" for name in names if name)
        self.storage.read(needed | self.storage.needs[self.instance])
        return {}

    def sign(self) -> Message:
        name = self._signature_name()
        self._put_signature(name, indexed_under=self.root)
        return {"variables": {_SIGNATURE_VARIABLE: name, "signatures": [name]}}

    def sign_without_index(self) -> Message:
        """As the platform's own `system-signature-bp` does."""
        name = self._signature_name()
        self._put_signature(name, indexed_under=None)
        return {"variables": {"signatures": [name]}}

    def sign_batch(self) -> Message:
        names = [f"lowcode_{self.instance}_system_signature_ceph_key_{n}" for n in range(2)]
        for name in names:
            self._put_signature(name, indexed_under=self.root)
        return {"variables": {"signatures": [*self.variables["signatures"], *names]}}

    def send(self) -> Message:
        """Start `register-act`, and hand it the signature in the way that `hand_over` names.

        Only the platform's own delegate sets `callerProcessInstanceId`. The other two ways
        leave it out, so that nothing but the signature's key ties the two processes together.
        """
        signature = self.variables[_SIGNATURE_VARIABLE]
        name = f"process-definition/register-act/start-message/{uuid.uuid4()}"
        payload = {"name": PERSONAL}
        variables: dict[str, Any] = {MESSAGE_VARIABLE: name}
        match self.variables["hand_over"]:
            case "variable":
                variables[_SIGNATURE_VARIABLE] = signature
            case "list":
                variables["signatures"] = [signature]
            case "payload":
                payload["signature"] = signature
                variables["callerProcessInstanceId"] = self.instance
        self.storage.put_message(name, payload)
        return {"message": variables}

    def set_result(self) -> Message:
        """The platform publishes this variable's updates on the history topic."""
        return {"variables": {"sys-var-process-completion-result": PERSONAL}}

    def _signature_name(self) -> str:
        return f"lowcode_{self.root}_{self.instance}_system_signature_ceph_key"

    def _put_signature(self, name: str, *, indexed_under: str | None) -> None:
        key = self.storage.put_form("system signature", name, indexed_under=indexed_under)
        self.storage.needs[tree_of(self.root)].add(key)
