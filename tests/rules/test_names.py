import random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from testbed.trees import FORMS, MESSAGES, grow, plain
from worker.rules.ids import InstanceId
from worker.rules.names import Kind, Ownership, index_set, why_kept
from worker.rules.patterns import Pattern
from worker.rules.rejections import InvalidId

UUID = "5f0c2b1e-8d3a-11ef-9c41-0a580a810231"
ownership = Ownership([Pattern.for_keys("reports:{id}:*")], [Pattern.for_objects("reports/{id}/")])
# A small alphabet and the platform's own words make near misses likely.
ids = st.from_regex(r"[12x][12x-]{0,3}", fullmatch=True) | st.sampled_from(
    ["process", "task", "system", "start", "lowcode", "process-definition", "add-lab", FORMS, UUID]
)


@pytest.mark.parametrize(
    "value",
    [
        None,
        "",
        " ",
        "a b",
        "a\n",
        "-a",
        "a/b",
        "a:b",
        "a_b",
        "*",
        "a?",
        "[a]",
        "a\\",
        "a*/..",
        "é",
        "٣",
        7,
        True,
        b"a",
        "a" * 65,
    ],
)
def test_an_id_is_never_coerced_or_loosely_matched(value):
    with pytest.raises(InvalidId):
        InstanceId(value)


@given(ids, ids, st.integers())
def test_no_id_reaches_anothers_data(ended, other, seed):
    assume(ended != other)
    keys = [item.name for item in plain(random.Random(seed), files=0, instance_id=other).items]
    keys += [
        index_set(other),
        f"reports:{other}:{ended}:x",
        f"{FORMS}:process/{other}/task/process/{ended}/",
    ]
    keys += [f"{FORMS}:lowcode_{other}_{ended}_system_signature_ceph_key"]
    keys += [f"{FORMS}:lowcode_{other}_system_signature_ceph_key_{ended}"]
    objects = [f"process/{other}/{ended}/file", f"reports/{other}/{ended}/"]
    assert ownership.keys.owned_by({ended}, keys) == []
    assert ownership.objects.owned_by({ended}, objects) == []
    assert (
        len(ownership.keys.owned_by({other}, keys) + ownership.objects.owned_by({other}, objects))
        == len(keys) + 2
    )
    assert not any(
        name.startswith(p.prefix(ended)) for name in objects for p in ownership.object_patterns
    )


@given(st.integers())
def test_a_childs_end_takes_nothing_that_its_root_needs(seed):
    tree = grow(random.Random(seed))
    for child in tree[1:]:
        items = {item.name: item for instance in tree for item in instance.items}
        named = [key for _, key in ownership.keys.owned_by({child.id}, items)]
        doomed = {
            key
            for key in named
            if not why_kept(key, ownership.keys.claim(key), child.id, is_root=False)
        }
        assert doomed == {name for name, item in items.items() if item.needed_by == child.id}


@given(ids, st.text("ab_", max_size=6), st.booleans())
def test_start_data_survives_the_end_of_its_definition_key(definition, rest, is_root):
    key = f"{FORMS}:lowcode_{definition}_{rest}start_form_{UUID}"
    assert why_kept(key, ownership.keys.claim(key), definition, is_root=is_root)


@pytest.mark.parametrize(
    ("key", "kind", "owner"),
    [
        (f"{MESSAGES}:process/7/a\nb", Kind.TASK_FORM, "7"),
        (f"{FORMS}:lowcode_7_8_system_signature_ceph_key", Kind.SYSTEM_SIGNATURE, "7"),
        (f"{FORMS}:lowcode_7_system_signature_ceph_key_0", Kind.BATCH_SIGNATURE, "7"),
        (f"{FORMS}:lowcode_add_lab_start_form_{UUID}", Kind.START_DATA, ""),
        (f"{FORMS}:process-definition/a_b/start-form/{UUID}", Kind.START_FORM, ""),
        (f"{MESSAGES}:process-definition/a/start-message/{UUID}", Kind.START_MESSAGE, ""),
        (f"{FORMS}:process-instance-id:7\n", Kind.UNRECOGNISED, ""),
        (f"{FORMS}:process/7", Kind.UNRECOGNISED, ""),
        (f"{FORMS}-old:process/7/a", Kind.UNRECOGNISED, ""),
        (FORMS, Kind.UNRECOGNISED, ""),
    ],
)
def test_key_shapes(key, kind, owner):
    assert ownership.keys.claim(key) == (kind, owner)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "*",
        "a/*",
        "{id}/*",
        "a{id}/",
        "a/{id}*",
        "a/{id}x",
        "a/{id}-b",
        "a-{id}/",
        "*/{id}/",
        "a/{id}/{id}/",
        "a/{id}?",
    ],
)
def test_a_pattern_without_a_delimited_id_is_refused(text):
    with pytest.raises(ValueError, match="id"):
        Pattern.for_keys(text)


def test_an_object_pattern_needs_a_closing_delimiter():
    with pytest.raises(ValueError, match="after"):
        Pattern.for_objects("reports/{id}")


def test_a_users_pattern_cannot_take_the_platforms_names():
    greedy = Ownership([Pattern.for_keys(FORMS + ":{id}/*")])
    assert greedy.keys.owned_by({"process"}, [f"{FORMS}:process/7/task/a"]) == []
