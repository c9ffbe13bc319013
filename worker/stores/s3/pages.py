"""Reads S3 listings. botocore's parser is ten times slower, and takes an empty reply for an empty list."""

import re
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from worker.errors import Outage


class Entry(NamedTuple):
    """A version of an object, a delete marker, or an unfinished upload with its upload id as `version`."""

    key: str
    version: str
    size: int = 0
    current: bool = False


class Marker(NamedTuple):
    """A listing resumes after this."""

    key: str = ""
    version: str = ""


class Page(NamedTuple):
    entries: list[Entry]
    next: Marker | None


# Ceph leaves the markers unencoded, and then a control character in one breaks the XML.
_CONTROL_CHARACTER = re.compile(rb"&#x(?:0[0-8bcef]|1[0-9a-f]);")


def parse_page(body: bytes) -> Page:
    """A page of ListObjectVersions or ListMultipartUploads, requested with URL-encoded keys."""
    try:
        root = ElementTree.fromstring(_CONTROL_CHARACTER.sub(b"", body))
    except ElementTree.ParseError:
        raise Outage("ceph", "a listing was not XML: check ceph.http-endpoint") from None
    namespace = root.tag[: root.tag.find("}") + 1]
    key, version, size, latest, upload = (
        namespace + tag for tag in ("Key", "VersionId", "Size", "IsLatest", "UploadId")
    )
    entries = [
        Entry(
            _unquote(name),
            item.findtext(version) or item.findtext(upload) or "null",
            int(item.findtext(size) or 0),
            item.findtext(latest) == "true" and item.tag.endswith("Version"),
        )
        for item in root
        if (name := item.findtext(key))
    ]
    truncated = root.findtext(f"{namespace}IsTruncated")
    if truncated == "false":
        return Page(entries, None)
    if truncated != "true":
        raise Outage(
            "ceph", "a listing did not say whether it is complete: check ceph.http-endpoint"
        )
    if entries:
        return Page(entries, Marker(*entries[-1][:2]))
    # Whether or not the server encoded the marker, the lesser reading skips nothing.
    marker = root.findtext(f"{namespace}NextKeyMarker", "")
    return Page(
        [],
        Marker(min(marker, _unquote(marker)), root.findtext(f"{namespace}NextVersionIdMarker", "")),
    )


def _unquote(name: str) -> str:
    # Most names have only their slashes encoded, and this spares them the slow decoder.
    return unquote_plus(name.replace("%2F", "/"))
