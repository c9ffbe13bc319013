"""How long an ended instance's data is kept on purpose."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rules.scenes import Rule
from worker.rules.periods import Category, Periods

CANCELLED = "EXTERNALLY_TERMINATED"
PERIODS = Periods(
    delay=10,
    retention=[
        Rule(700, state=CANCELLED),
        Rule(200, definition="bulk-load"),
        Rule(900, state=CANCELLED, definition="appeal"),
        Rule(1, definition="add-lab"),
    ],
    states_left_out={"INTERNALLY_TERMINATED"},
)


@pytest.mark.parametrize(
    ("state", "definition", "root_definition", "seconds"),
    [
        ("COMPLETED", "add-lab", "add-lab", 10),
        ("COMPLETED", "appeal", "appeal", 10),
        ("COMPLETED", "bulk-load", "add-lab", 200),
        ("COMPLETED", "sign-act", "bulk-load", 200),
        ("COMPLETED", "sign-act", None, 200),
        (CANCELLED, "bulk-load", "bulk-load", 700),
        (CANCELLED, "appeal", "bulk-load", 900),
        (CANCELLED, None, None, 900),
        ("INTERNALLY_TERMINATED", "add-lab", "add-lab", math.inf),
    ],
)
def test_the_longest_period_that_could_apply_wins(state, definition, root_definition, seconds):
    assert PERIODS.seconds(Category(state, definition, root_definition)) == seconds


def test_by_default_nothing_is_kept():
    assert not Periods()
    assert Periods().seconds(Category("COMPLETED", None, None)) == 0


@given(st.builds(Category, st.just(CANCELLED), st.none() | st.text(), st.none() | st.text()))
def test_a_category_survives_the_journal(category):
    assert Category.load(category.dump()) == category
