"""Writes data as the platform's storage library does, and remembers who needs each piece."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from testbed.registry import Registry, traces_of
from testbed.trees import FORMS, MESSAGES, PERSONAL, index_set

KINDS = (
    "task form",
    "user signature",
    "file",
    "start form",
    "start data",
    "system signature",
    "start message",
)
"""The seven kinds of data that must go when their process ends."""

_PACKAGE = "com.epam.digital.data.platform.storage"


def tree_of(root: str) -> str:
    """Stands for all instances with this root, where an instance's id stands for it alone."""
    return f"tree of {root}"


@dataclass(frozen=True)
class Datum:
    """One key or object that a process wrote."""

    kind: str
    name: str
    indexed_under: str | None = None

    @property
    def traces(self) -> list[str]:
        """All that `Registry.stored` shows of it, its index set included."""
        index = [index_set(self.indexed_under)] if self.indexed_under else []
        return traces_of(self.name) + index


class Storage:
    """The stores as processes see them. It has no opinion on which processes run."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self.data: dict[str, Datum] = {}
        self.needs: defaultdict[str, set[str]] = defaultdict(set)
        """The names that an instance, or `tree_of` a root, needs for as long as it runs."""
        self.failed_reads: list[str] = []

    def put_form(self, kind: str, name: str, *, indexed_under: str | None = None) -> str:
        """Returns the full key."""
        fields = {
            "_class": f"{_PACKAGE}.form.model.FormDataRedis",
            "data": json.dumps({"name": PERSONAL}),
        }
        if kind != "system signature":
            fields["accessToken"] = PERSONAL
        if kind.endswith("signature"):
            fields["signature"] = PERSONAL
        return self._put_hash(Datum(kind, f"{FORMS}:{name}", indexed_under), fields)

    def put_message(self, name: str, payload: Mapping[str, str]) -> str:
        """Returns the full key."""
        fields = {
            "_class": f"{_PACKAGE}.message.model.MessagePayloadRedis",
            "data": json.dumps(payload),
        }
        return self._put_hash(Datum("start message", f"{MESSAGES}:{name}"), fields)

    def _put_hash(self, datum: Datum, fields: Mapping[str, str]) -> str:
        keyspace, _, name = datum.name.partition(":")
        pipeline = self._registry.redis.pipeline(transaction=False)
        pipeline.hset(datum.name, mapping={"id": name, **fields})
        pipeline.sadd(keyspace, name)
        if datum.indexed_under:
            pipeline.sadd(index_set(datum.indexed_under), datum.name)
        pipeline.execute()
        self.data[datum.name] = datum
        return datum.name

    def put_file(self, name: str) -> str:
        self._registry.bucket.put(name, PERSONAL.encode())
        self.data[name] = Datum("file", name)
        return name

    def payload(self, key: str) -> dict[str, Any]:
        """A message's content, or nothing if it is gone."""
        return dict(json.loads(self._registry.redis.hget(key, "data") or "{}"))

    def read(self, names: Iterable[str]) -> None:
        """Look each name up, and add those that are gone to `failed_reads`."""
        self.failed_reads += [name for name in names if not self._exists(name)]

    def _exists(self, name: str) -> bool:
        if self.data[name].kind != "file":
            return bool(self._registry.redis.exists(name))
        bucket = self._registry.bucket
        try:
            bucket.client.head_object(Bucket=bucket.name, Key=name)
        except ClientError as error:
            if error.response["Error"]["Code"] != "404":
                raise
            return False
        return True
