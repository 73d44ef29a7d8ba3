import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from misstep.reading import json_values

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("\ud83d" + "é" * 40)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner))


def streamed(text, chunk=3, most=2**20):
    with patch.multiple(json_values, LARGE_LIST=1, CHUNK=chunk):
        return list(json_values.JsonReader(most).values(io.StringIO(text)))


@given(st.lists(VALUES, max_size=6), st.integers(1, 40), st.sampled_from([None, 2]))
def test_the_items_are_the_same_wherever_the_chunks_end(items, chunk, indent):
    found = streamed(json.dumps(items, indent=indent), chunk)
    assert [each.problem for each in found] == [None] * len(items)
    assert json.dumps([each.value for each in found]) == json.dumps(items)


def test_lists_that_were_joined_are_all_read():
    assert [each.value for each in streamed("[1, 2]\n[]\ufeff[3]\n")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ("", "may be cut short"),
        (', {"a": "b', "may be cut short"),
        (",]", "damaged"),
        (" 2]", "damaged"),
        ('] {"a": 1}', "damaged"),
        (', {"a": oops}' + ", 1" * 9000 + "]", "damaged"),
        (', "\udcff"]', "not UTF-8"),
        (f', "{"x" * 20_000}"]', "larger than"),
        ("," + "[" * 4500, json_values.TOO_DEEP),
    ],
    ids=range(9),
)
def test_the_items_before_damage_are_kept_and_the_damage_is_named(rest, problem):
    first, damage = streamed("[1" + rest, most=8000)
    assert (first.value, damage.number) == (1, 2)
    assert problem in damage.problem
