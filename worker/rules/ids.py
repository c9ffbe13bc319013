"""Process instance ids."""

import re
from typing import Self

from worker.rules.rejections import InvalidId

ID = "[A-Za-z0-9][A-Za-z0-9-]{0,63}"
UUID = "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"

is_uuid = re.compile(UUID).fullmatch
_is_id = re.compile(ID).fullmatch


class InstanceId(str):
    """An id with no wildcard or delimiter in it, so that a prefix built from it reaches one instance."""

    __slots__ = ()

    def __new__(cls, value: object) -> Self:
        if not isinstance(value, str) or not _is_id(value):
            raise InvalidId(
                "an instance id is 1 to 64 letters, digits or hyphens, with no hyphen first"
            )
        return super().__new__(cls, value)
