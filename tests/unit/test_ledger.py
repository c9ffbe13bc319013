from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from worker.kafka.ledger import Ledger


@given(st.lists(st.integers(0, 50), unique=True, min_size=1))
def test_the_commit_never_passes_an_unfinished_record_and_steps_over_gaps(finishing_order):
    records = {
        offset: SimpleNamespace(
            topic="t", partition=0, offset=offset, key=b"k", value=None, headers=[("h", None)]
        )
        for offset in sorted(finishing_order)
    }
    ledger = Ledger()
    ledger.begin(list(records.values()), now=0)
    ledger.read_up_to["t", 0] = 60
    for offset in finishing_order:
        assert ledger.committable() == {("t", 0): min(records)}
        assert ledger.oldest_age(now=5) == 5
        ledger.finish([records.pop(offset)])
    assert ledger.committable() == {("t", 0): 60}
    assert (ledger.records, ledger.bytes, ledger.oldest_age(now=5)) == (0, 0, 0)
