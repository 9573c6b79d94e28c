import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.system.tools import ToolError
from accel_widget.vendors.apple.read import Gpu, parse_ioreg

from rig import CAPTURES, GIB
from rig.vendors.apple import registry

captured = pytest.mark.skipif(not CAPTURES.exists(), reason="needs the captures")
EXPECTED = Gpu("Apple M3 Max", 40, 7, 2 * GIB)


@captured
def test_the_captured_m5_gives_what_is_allocated_and_not_what_is_in_use():
    assert parse_ioreg((CAPTURES / "apple/ioreg-m5-pro.plist").read_text()) == Gpu(
        "Apple M5 Pro", 16, 12, 6614056960
    )


@captured
def test_the_captured_text_form_is_not_mistaken_for_no_gpu():
    with pytest.raises(ToolError, match="other than a property list"):
        parse_ioreg((CAPTURES / "apple/ioreg-m1-pro-17gb-model-loaded.txt").read_text())


def test_line_ends_extra_lines_and_control_characters_change_nothing():
    output = registry(Note="@").replace("@", "\x01").replace("\n", "\r\n")
    assert parse_ioreg(f"warning: <odd>\n{output}\ndone\n") == EXPECTED


@pytest.mark.parametrize("value", [-1, 2**63, True, 1.5, "12", b"12", []])
def test_a_figure_of_another_kind_is_unknown(value):
    assert parse_ioreg(registry(allocated=value, load=value)) == Gpu("Apple M3 Max", 40)


@given(st.text())
def test_any_text_is_no_gpu_or_a_clear_error(text):
    with contextlib.suppress(ToolError):
        assert (parse_ioreg(text), text.strip()) == (None, "")


@given(st.integers(0, len(registry())), st.integers(0, 40), st.text("<>/&;ax \0", max_size=6))
def test_damaged_output_gives_possible_figures_or_a_clear_error(start, length, insertion):
    whole = registry()
    with contextlib.suppress(ToolError):
        gpu = parse_ioreg(whole[:start] + insertion + whole[start + length :]) or Gpu()
        assert 0 <= (gpu.utilization or 0) <= 100
        assert 0 <= (gpu.allocated or 0) <= 2 * GIB


def test_output_that_was_cut_short_is_an_error():
    with pytest.raises(ToolError):
        parse_ioreg(registry().partition("</dict>")[0])
