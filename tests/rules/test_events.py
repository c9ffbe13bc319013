import json
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker.rules.events import End, Lineage, Start, SweepRequest, read_history, read_request
from worker.rules.rejections import InvalidId, Rejection, UnknownState, UnreadableRecord


def record(value=None, **fields):
    return SimpleNamespace(
        value=json.dumps(fields).encode() if value is None else value, timestamp=1_000_000
    )


def ended(**fields):
    return read_history(record(**{"state": "COMPLETED", "processInstanceId": "007", **fields}))


def test_only_an_explicit_null_shows_that_there_is_no_parent():
    assert ended(superProcessInstanceId=None).lineage is Lineage.ROOT
    assert ended(superProcessInstanceId="p").lineage is Lineage.CHILD
    assert ended(superProcessInstanceId="").lineage is Lineage.UNKNOWN
    assert ended().lineage is Lineage.UNKNOWN


def test_the_end_time_falls_back_on_the_records_and_is_never_in_the_future():
    assert ended(endTime="2024-03-05T09:15:02.120Z").at == 1709630102.12
    assert [ended(endTime=value).at for value in (None, "soon", 5, "2024-03-05T09:15:02")] == [
        1000
    ] * 4
    assert ended(endTime="2999-01-01T00:00:00Z").at <= time.time()


def test_records_that_end_nothing():
    assert ended(state=None) is None
    assert ended(state="SUSPENDED", processInstanceId="*") is None
    assert ended(state="ACTIVE", superProcessInstanceId=None) == Start("007", is_root=True)
    assert (
        read_history(record(state="INTERNALLY_TERMINATED", processInstanceId="a"), ["COMPLETED"])
        is None
    )


@pytest.mark.parametrize(
    ("bad", "rejection"),
    [
        (record(b""), UnreadableRecord),
        (record(b"[1]"), UnreadableRecord),
        (record(b'{"state":"\xff"}'), UnreadableRecord),
        (record(b'{"a":' + b"[" * 100_000), UnreadableRecord),
        (record(state=1), UnreadableRecord),
        (record(state="completed", processInstanceId="a"), UnknownState),
        (record(state="COMPLETED"), InvalidId),
        (record(state="COMPLETED", processInstanceId=7), InvalidId),
    ],
)
def test_bad_records(bad, rejection):
    with pytest.raises(rejection):
        read_history(bad)


json_values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3
)


@given(
    st.dictionaries(
        st.sampled_from(["state", "processInstanceId", "superProcessInstanceId", "endTime", "job"]),
        json_values | st.sampled_from(["COMPLETED", "ACTIVE", "a", "canary!"]),
    )
)
def test_any_record_is_read_or_rejected_without_being_quoted(fields):
    for read in (read_history, read_request):
        try:
            outcome = read(record(**fields))
        except Rejection as rejection:
            outcome = str(rejection)
        assert "canary" not in outcome if isinstance(outcome, str) else True
        assert not isinstance(outcome, End) or outcome.id == fields["processInstanceId"]


def test_requests():
    assert read_request(record(processInstanceId="a", superProcessInstanceId=None)) == End(
        "a", 1000
    )
    assert isinstance(read_request(record(job="sweep")), SweepRequest)
    for fields in ({}, {"job": "purge"}, {"job": "sweep", "processInstanceId": "a"}):
        with pytest.raises(UnreadableRecord):
            read_request(record(**fields))
