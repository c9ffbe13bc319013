"""Removes the configured secrets from text that a library or a server wrote."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from pydantic import BaseModel, SecretStr

from worker.settings import Settings

_MASK = "***"
_URL_SETTINGS = ("url", "dsn")
_PASSWORD_OPTION = r"password=([^&\s]+)"
_URL_LOGIN = r"://[^:/]*:(.+)@"
_SHORT = 8
"""A secret under this length could be part of any word or id, so it must stand alone."""
_TELLING_START = 16
"""Servers cut long values short, so this much of a secret counts as the secret."""


class Scrubber:
    """Knows every secret that the settings have held since the process started."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings
        self._learnt_from: Settings | None = None
        self._spellings: set[str] = set()
        self._pattern = self._compile()

    def scrub(self, text: str) -> str:
        if self._settings() is not self._learnt_from:
            self._pattern = self._compile()
        return self._pattern.sub(_MASK, text)

    def _compile(self) -> re.Pattern[str]:
        self._learnt_from = self._settings()
        for secret in _secrets(self._learnt_from):
            self._spellings |= _spellings(secret)
        longest_first = sorted(self._spellings, key=len, reverse=True)
        patterns = [*map(_pattern_for, longest_first), r"(?<=password=)[^&\s'\"]+"]
        # Percent escapes come in either case, and what is taken for a host name is lowered.
        return re.compile("|".join(patterns), re.IGNORECASE)


def _secrets(block: BaseModel) -> Iterator[str]:
    for name, value in block:
        if isinstance(value, BaseModel):
            yield from _secrets(value)
        elif isinstance(value, SecretStr):
            yield value.get_secret_value()
            if name.endswith(_URL_SETTINGS):
                yield from _passwords_in(value.get_secret_value())


def _passwords_in(url: str) -> Iterator[str]:
    """Not by a URL parser, as it is the malformed URLs that libraries quote."""
    for password in re.findall(_URL_LOGIN, url) + re.findall(_PASSWORD_OPTION, url):
        # A parser splits a password at a character that should have been encoded.
        pieces = [piece for piece in re.split("[/?#@:,]", password) if len(piece) > 2]
        for secret in (password, *pieces):
            yield from (secret, unquote(secret), unquote_plus(secret))


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    spellings = {
        secret,
        " ".join(secret.split()),
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        repr(secret)[1:-1],
        repr(raw)[2:-1],
    }
    return {spelling for spelling in spellings if spelling.strip()}


def _pattern_for(spelling: str) -> str:
    whole = re.escape(spelling)
    if len(spelling) < _SHORT:
        return f"(?<![a-z0-9]){whole}(?![a-z0-9])"
    if len(spelling) > _TELLING_START and "://" not in spelling:
        return rf"{whole}|{re.escape(spelling[:_TELLING_START])}[^\s'\"]*"
    return whole
