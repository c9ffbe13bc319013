"""A long list of names, compressed in memory: the worker has no disk to write to."""

import pickle
import zlib
from collections.abc import Iterator
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Spool(Generic[_Item]):
    def __init__(self) -> None:
        self._pages: list[bytes] = []
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, page: list[_Item]) -> None:
        if page:
            self._pages.append(zlib.compress(pickle.dumps(page), 1))
            self._length += len(page)

    def pages(self) -> Iterator[list[_Item]]:
        return (pickle.loads(zlib.decompress(page)) for page in self._pages)

    def take_pages(self) -> Iterator[list[_Item]]:
        """Like `pages`, but frees each page, so that sorting one spool into another needs no more memory."""
        while self._pages:
            page: list[_Item] = pickle.loads(zlib.decompress(self._pages.pop()))
            self._length -= len(page)
            yield page
