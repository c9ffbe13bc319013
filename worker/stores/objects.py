"""The one way that objects are deleted: merged into full requests, while the listing goes on."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry

Report = Callable[[Entry, str | None], None]
"""Told of each version, with the store's error code if it stays."""

_CONCURRENT_REQUESTS = 6


class Deleter:
    def __init__(self, batch_size: int) -> None:
        self.queue: asyncio.Queue[Entry] = asyncio.Queue(batch_size * _CONCURRENT_REQUESTS)

    async def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            await self.queue.put(entry)


@asynccontextmanager
async def deleting(s3: S3, batch_size: int, report: Report) -> AsyncIterator[Deleter]:
    """The block ends when everything that was added is deleted or refused."""
    deleter = Deleter(batch_size)
    queue = deleter.queue

    async def work() -> None:
        while True:
            batch = [await queue.get()]
            batch += [queue.get_nowait() for _ in range(min(queue.qsize(), batch_size - 1))]
            refused = await s3.retrier.call("ceph", "delete_objects", partial(s3.delete, batch))
            for entry in batch:
                report(entry, refused.get(entry.key))
                queue.task_done()

    async with asyncio.TaskGroup() as tasks:
        workers = [tasks.create_task(work()) for _ in range(_CONCURRENT_REQUESTS)]
        yield deleter
        await queue.join()
        for worker in workers:
            worker.cancel()


def is_passing(code: str) -> bool:
    """Whether a per-key error is the store's trouble, not the object's. Older Ceph gives the HTTP status."""
    return (
        code in ("SlowDown", "ServiceUnavailable", "InternalError", "RequestTimeout", "429")
        or code[:1] == "5"
    )
