"""The range walk against every page boundary. Real pages are too long to reach them all."""

import asyncio
from itertools import product
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker.rules.names import FILES
from worker.rules.rejections import InvalidId
from worker.stores.s3 import listing
from worker.stores.s3.bucket import S3
from worker.stores.s3.pages import Entry, Marker, Page


class ShortPages(S3):
    def __init__(self, entries, page_size):
        self.entries = sorted(entries)
        self.page_size = page_size

    async def page(self, prefix, after=("", ""), limit=1000):
        start = (after[0], after[1] or "~")
        rest = [
            entry for entry in self.entries if entry.key.startswith(prefix) and entry[:2] > start
        ]
        page = rest[: self.page_size]
        return Page(page, Marker(*page[-1][:2]) if len(rest) > len(page) else None)


def listed(s3, ids):
    found = []

    async def sink(entries):
        found.extend(entries)

    asyncio.run(listing.list_instances(s3, FILES, ids, sink))
    return found


IDS = ["".join(parts) for length in range(4) for parts in product("12", *["12-"] * length)]
ids = st.sampled_from(IDS)
entries = st.sampled_from(
    [
        Entry(f"process/{owner}{rest}", version)
        for owner, rest, version in product(IDS, ["", "/", "/a", "/b", "0"], "uvw")
    ]
)


@given(
    st.sets(entries, min_size=40),
    st.sets(ids, min_size=10),
    st.integers(1, 9),
    st.sampled_from([1, 3, 60]),
)
def test_each_version_under_a_wanted_prefix_is_listed_exactly_once(
    stored, wanted, page_size, request_cost
):
    prefixes = tuple(f"process/{owner}/" for owner in wanted)
    small = {
        "_KEYS_PER_REQUEST": request_cost,
        "_FEWEST_FOR_A_RANGE": 2,
        "_PREFIXES_PER_RANGE": 6,
        "_FIRST_STRIDE": 1,
    }
    with patch.multiple(listing, **small):
        found = listed(ShortPages(stored, page_size), wanted)
    assert sorted(e for e in found if e.key.startswith(prefixes)) == sorted(
        e for e in stored if e.key.startswith(prefixes)
    )


@pytest.mark.parametrize("instance", ["", "/", "*"])
def test_a_blank_prefix_is_refused_before_any_request(instance):
    with pytest.raises(InvalidId):
        listed(None, [instance])
