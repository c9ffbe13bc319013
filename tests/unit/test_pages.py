"""S3 listings in the forms that stores write them, and broken ones."""

from urllib.parse import quote_plus
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker.errors import Outage
from worker.stores.s3.pages import Entry, Marker, Page, parse_page

OTHER_FIELDS = ["<ETag>&quot;1&quot;</ETag>", "<Owner><ID>o</ID><DisplayName/></Owner>", "<Type />"]


def listing(entries, truncated="false", head=""):
    return (
        '<?xml version="1.0"?><ListVersionsResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
        f"{head}<IsTruncated>{truncated}</IsTruncated>{entries}</ListVersionsResult>"
    ).encode()


entries = st.builds(
    Entry,
    st.text(st.characters(codec="utf-8") | st.sampled_from("+%2F&<>/ "), min_size=1),
    st.sampled_from(["null", "a+b%2F&", "2~x"]),
    st.integers(0, 2**40),
    st.booleans(),
)


@given(st.lists(entries), st.booleans(), st.sampled_from(["", "\n  "]), st.randoms())
def test_any_names_in_any_layout(stored, encoded, space, rng):
    text = ""
    for entry in stored:
        fields = [
            f"<Key>{quote_plus(entry.key) if encoded else escape(entry.key)}</Key>",
            f"<VersionId>{escape(entry.version)}</VersionId>",
            f"<Size>{entry.size}</Size>",
            f"<IsLatest>{str(entry.current).lower()}</IsLatest>",
            *OTHER_FIELDS,
        ]
        rng.shuffle(fields)
        text += space.join(["<Version>", *fields, "</Version>", ""])
    head = "<EncodingType>url</EncodingType>" if encoded else ""
    assert parse_page(listing(text, head=head)) == Page(stored, None)


def test_delete_markers_uploads_and_character_references():
    body = listing(
        "<DeleteMarker><Key>a</Key><VersionId/><IsLatest>true</IsLatest></DeleteMarker>"
        "<Upload><Key>b&#x01;&#13;&#x80;&apos;&amp;lt;</Key><UploadId>u</UploadId></Upload>",
        truncated="true",
    )
    name = "b\x01\r\x80'&lt;"
    assert parse_page(body) == Page([Entry("a", "null"), Entry(name, "u")], Marker(name, "u"))


def test_the_marker_of_an_empty_page_never_skips_a_name():
    body = listing("", "true", "<NextKeyMarker>a&#x01;z</NextKeyMarker>")
    assert parse_page(body) == Page([], Marker("a"))


@pytest.mark.parametrize(
    "entry",
    [
        "<Version><Key>a</Key>",
        "<Version><Key>a</Key><Version><Key>b</Key></Version>",
        "<Version><Key>a</Key><Key>b</Key></Version>",
        "<Version><Size>1</Size></Version>",
        "<Version><Key><![CDATA[a]]></Key></Version>",
        "<Version><Key>a</Key><Size>-1</Size></Version>",
        '<Version><Key>a</Key><VersionId x="1">v</VersionId></Version>',
        "<Version><Key>&#xffffff;</Key></Version>",
        "<Version><Key>a&#xd800;</Key></Version>",
        "<Version><Key>a&b</Key></Version>",
        "<!-- <Version><Key>a</Key></Version> -->",
        "<?x <Version><Key>a</Key></Version> ?>",
        "<Contents><Key>a</Key></Contents>",
    ],
)
def test_an_entry_that_is_not_understood_is_never_passed_over(entry):
    with pytest.raises(Outage, match="a listing"):
        parse_page(listing(entry))


def test_a_reply_that_is_cut_short_anywhere_is_an_outage():
    body = listing("<Version><Key>я</Key></Version>" * 2)
    for length in range(len(body)):
        with pytest.raises(Outage):
            parse_page(body[:length])
