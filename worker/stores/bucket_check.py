"""A quick look for the names that only a permanent bucket has."""

from worker.errors import Refusal
from worker.rules.names import FILES, Ownership
from worker.stores.s3.bucket import S3


async def refuse_permanent_bucket(s3: S3, ownership: Ownership) -> None:
    for prefix, limit in (("lowcode_", 1), (FILES.head, 1000)):
        entries, _ = await s3.page(prefix, limit=limit)
        if any(ownership.marks_permanent_bucket(entry.key) for entry in entries):
            raise Refusal(
                f"bucket {s3.bucket} holds names like process/ID/task/... or lowcode_..., so it looks like a "
                "permanent bucket: set ceph.bucket to the bucket of uploaded files"
            )
