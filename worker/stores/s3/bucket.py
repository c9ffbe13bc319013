"""Requests to one bucket. Each has a deadline, and is retried through outages."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any

import aiohttp
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from worker.errors import Outage, describe
from worker.retry import Retrier
from worker.stores.s3.pages import Entry, Marker, Page, parse_page
from worker.timeouts import Timeouts

START = Marker()
_NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
_GONE = ("NoSuchKey", "NoSuchVersion", "NoSuchUpload")
_ADVICE = {
    "NoSuchBucket": "check ceph.bucket, or --from-bucket",
    "InvalidAccessKeyId": "check ceph.access-key",
    "SignatureDoesNotMatch": "check ceph.secret-key",
    "AccessDenied": "check the user's permissions on the bucket",
}


class S3:
    def __init__(self, client: Any, bucket: str, retrier: Retrier, timeouts: Timeouts) -> None:
        self.bucket = bucket
        self.retrier = retrier
        self._client = client
        self._timeouts = timeouts

    async def page(self, prefix: str, after: Marker = START, limit: int = 1000) -> Page:
        """Versions, whether or not the bucket is versioned: one way to list, and no state to go stale."""
        markers = {"KeyMarker": after.key, "VersionIdMarker": after.version}
        return await self._list(
            "list_object_versions", after, Prefix=prefix, MaxKeys=limit, **markers
        )

    async def pages(self, prefix: str, after: Marker = START) -> AsyncIterator[list[Entry]]:
        marker: Marker | None = after
        while marker is not None:
            entries, marker = await self.page(prefix, marker)
            yield entries

    async def unfinished_uploads(self, prefix: str) -> AsyncIterator[list[Entry]]:
        marker: Marker | None = START
        while marker is not None:
            markers = {"KeyMarker": marker.key, "UploadIdMarker": marker.version}
            entries, marker = await self._list(
                "list_multipart_uploads", marker, Prefix=prefix, **markers
            )
            yield entries

    async def abort_upload(self, upload: Entry) -> None:
        """One attempt, which may raise Outage."""
        await self._request(
            "abort_multipart_upload", _GONE, Key=upload.key, UploadId=upload.version
        )

    async def read(self, entry: Entry) -> bytes | str:
        """The content of a version, or the code with which that one object was refused."""
        refusals = (
            *_GONE,
            "InvalidRequest",
            "InvalidArgument",
        )  # the last two: encrypted with a customer's key
        reply = await self._call("get_object", refusals, Key=entry.key, VersionId=entry.version)
        content: bytes | str = reply.get("Refused") or reply["Body"]
        return content

    async def has_object_lock(self) -> bool:
        reply = await self._call(
            "get_object_lock_configuration", ("ObjectLockConfigurationNotFoundError",)
        )
        return "ObjectLockConfiguration" in reply

    async def delete(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Delete versions, and return the error code for each key that stays.

        One attempt, which may raise Outage: what allowed the delete may not hold for a retry.
        """
        refused = await self._delete(entries)
        # A missing grant looks like a locked object, but also refuses a name that does not exist.
        for folder in {key.partition("/")[0] for key in refused}:
            await self._confirm_may_delete(folder)
        return refused

    async def probe_delete(self, folder: str) -> None:
        await self.retrier.call("ceph", "probe", lambda: self._confirm_may_delete(folder))

    async def _confirm_may_delete(self, folder: str) -> None:
        # No instance owns this name, as an id has no underscore. Naming the version leaves no delete marker.
        for code in (
            await self._delete([Entry(f"{folder}/_bpm_cleanup_probe/none", "null")])
        ).values():
            raise self._outage("delete_objects", code)

    async def _delete(self, entries: Sequence[Entry]) -> dict[str, str]:
        refused, together = {}, []
        for key, version, *_ in entries:
            if not _NOT_IN_XML.search(key):
                together.append({"Key": key, "VersionId": version})
            elif {".", ".."} & set(key.split("/")):
                refused[key] = "UnsafeName"  # in a URL, a proxy could resolve it to another object
            else:
                reply = await self._request(
                    "delete_object", (*_GONE, "AccessDenied"), Key=key, VersionId=version
                )
                refused[key] = reply.get("Refused", "")
        if together:
            reply = await self._request(
                "delete_objects", Delete={"Objects": together, "Quiet": True}
            )
            refused |= {
                error.get("Key", ""): error.get("Code", "Unknown")
                for error in reply.get("Errors", ())
            }
        return {key: code for key, code in refused.items() if code not in ("", "404", *_GONE)}

    async def _list(self, operation: str, after: Marker, **parameters: object) -> Page:
        given: dict[str, Any] = {name: value for name, value in parameters.items() if value}

        async def attempt() -> Page:
            page = parse_page(
                (await self._request(operation, EncodingType="url", **given))["RawBody"]
            )
            if page.next is not None and (page.next == after or page.next.key < after.key):
                raise Outage("ceph", "a truncated listing made no progress")
            return page

        return await self.retrier.call("ceph", operation, attempt)

    async def _call(
        self, operation: str, refusals: Sequence[str], **parameters: object
    ) -> dict[str, Any]:
        return await self.retrier.call(
            "ceph", operation, lambda: self._request(operation, refusals, **parameters)
        )

    async def _request(
        self, operation: str, refusals: Sequence[str] = (), **parameters: object
    ) -> dict[str, Any]:
        """The reply, or `{"Refused": code}` for a code among `refusals`."""
        try:
            async with asyncio.timeout(self._timeouts.s3_request):
                reply: dict[str, Any] = await getattr(self._client, operation)(
                    Bucket=self.bucket, **parameters
                )
                if "Body" in reply:
                    async with reply["Body"] as stream:
                        reply["Body"] = await stream.read()
                return reply
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code", "Unknown")
            if code in refusals:
                return {"Refused": code}
            raise self._outage(operation, code) from None
        except ResponseParserError:
            raise self._outage(operation, "the reply was not XML") from None
        except (BotoCoreError, aiohttp.ClientError, OSError) as error:
            # botocore's own message is a URL, different for every request; the cause is beneath it.
            raise Outage(
                "ceph",
                describe(error.__context__ or error if isinstance(error, BotoCoreError) else error),
            ) from None

    def _outage(self, operation: str, code: str) -> Outage:
        return Outage(
            "ceph",
            f"{operation} on {self.bucket}: {code}; {_ADVICE.get(code, '')}".removesuffix("; "),
        )
