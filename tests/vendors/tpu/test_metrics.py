import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.vendors.tpu.metrics import Usage, decode, share
from accel_widget.vendors.tpu.sysfs import Generation

from rig import GIB
from rig.vendors.tpu import DUTY, TOTAL, USED, nested, response

SINGLE = Generation("v6e", 32, 1)
numbers = st.integers(-(2**63), 2**63 - 1)


@given(st.dictionaries(numbers, numbers | st.floats(allow_nan=False)))
def test_a_response_is_read_back_whatever_fields_are_added(samples):
    added = nested(9, b"new") + b"\x55abcd" + b"\x58\x01"
    assert decode(response(samples)) == decode(added + response(samples) + added) == samples


def test_a_cut_or_valueless_response_is_an_error_and_not_zero():
    whole = response({0: 5 * GIB, 1: 0})
    device = nested(1, nested(2, b"\x18\x00"))
    valueless = nested(1, nested(3, device, nested(3, nested(3, b"a string"))))
    twice = nested(1, nested(3, device, nested(3, b"\x10\x01")) * 2)
    for broken in (valueless, twice, *(whole[:length] for length in range(len(whole)))):
        with pytest.raises(ValueError, match=r"field|number|device"):
            decode(broken)


@given(st.binary(), st.integers(0, 80))
def test_any_bytes_give_samples_or_a_value_error(noise, place):
    whole = response({8: 1.5, 9: GIB})
    for data in (noise, whole[:place] + noise + whole[place + len(noise) :]):
        with contextlib.suppress(ValueError):
            assert all(isinstance(value, (int, float)) for value in decode(data).values())


def test_figures_go_only_to_a_group_of_the_right_size():
    answers = {USED: {9: 2, 8: 1}, TOTAL: {8: 10, 9: 20}, DUTY: {8: 0.0, 9: 99.6}}
    assert share(answers, SINGLE, ([1], [2, 3])) == {2: Usage(10, 1, 0), 3: Usage(20, 2, 100)}
    assert share(answers, SINGLE, ([1], [1, 2, 3])) == {}
    assert share(answers, Generation("8t"), ([2, 3],)) == {}


@pytest.mark.parametrize(
    ("change", "usage"),
    [
        ({DUTY: {0: float("nan")}}, Usage(10, 4, None)),
        ({DUTY: {0: 250.0}}, Usage(10, 4, None)),
        ({DUTY: {0: 1.0, 1: 1.0}}, Usage(10, 4, None)),
        ({USED: {0: 11}}, Usage(10, None, 50)),
        ({USED: {0: -1}}, Usage(10, None, 50)),
        ({USED: {}}, Usage(10, None, 50)),
        ({TOTAL: {0: 0}}, Usage(None, 4, 50)),
        ({TOTAL: {1: 10}}, Usage(None, 4, 50)),
    ],
)
def test_an_impossible_figure_costs_only_itself(change, usage):
    assert share({USED: {0: 4}, TOTAL: {0: 10}, DUTY: {0: 50.0}, **change}, SINGLE, ([0],)) == {0: usage}


@given(
    st.dictionaries(
        st.sampled_from([USED, TOTAL, DUTY]),
        st.dictionaries(st.integers(0, 2), numbers | st.floats() | st.integers(0, 100)),
    )
)
def test_any_answers_give_possible_figures(answers):
    for usage in share(answers, SINGLE, ([0], [0, 1])).values():
        assert 0 <= (usage.used or 0) <= (usage.total or 32 * GIB)
        assert 0 <= (usage.load or 0) <= 100
