"""Keeps a message that recurs many times a second from flooding the log."""

import time
from collections.abc import Hashable


class Repeats:
    """Remembers what was said in the last `period` seconds."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._said_at: dict[Hashable, float] = {}

    def is_news(self, message: Hashable) -> bool:
        now = time.monotonic()
        self._said_at = {old: at for old, at in self._said_at.items() if now - at < self._period}
        if message in self._said_at:
            return False
        self._said_at[message] = now
        return True
