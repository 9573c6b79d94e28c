import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Memory
from accel_widget.system.tools import ToolError
from accel_widget.vendors.gaudi.hlsmi import parse

from rig import CAPTURES, MIB

HEADER = "index, module_id, name, memory.total [MiB], memory.used [MiB], power.draw [W]\n"
ROWS = "1, 6, HL-325L, 131072 MiB, 9000 MiB, 311 W\n0, 2, HL-325L, 131072 MiB, 672 MiB, 205 W\n"


@pytest.mark.parametrize(
    "output",
    [
        HEADER + ROWS,
        (HEADER + ROWS).replace("\n", "\r\n"),
        f"Warning: firmware is old, update it\n\n{HEADER}{ROWS}\n2 cards, done\n",
        HEADER + ROWS.replace(" MiB", "").replace(" W", ""),
        (HEADER + ROWS).replace("MiB", "Mib").replace(", ", ","),
    ],
)
def test_layout_drift_changes_nothing(output):
    assert [(d.id, d.module_id, d.memory.used, d.power) for d in parse(output)] == [
        ("gaudi:0", 2, 672 * MIB, 205),
        ("gaudi:1", 6, 9000 * MIB, 311),
    ]


def test_a_value_in_another_form_is_unknown():
    (card,) = parse(f"{HEADER}0, N/A, [N/A], 131072 MiB, 9 GiB, N/A\n")
    assert (card.module_id, card.name, card.power, card.memory) == (None, None, None, Memory(131072 * MIB))


@pytest.mark.parametrize(
    "output",
    ["", "no devices\n", f"{HEADER}0, 2, HL-325L, 131072 MiB, 672 MiB, 205,5 W\n", HEADER + ROWS * 2],
)
def test_output_that_cannot_be_trusted_is_refused(output):
    with pytest.raises(ToolError):
        parse(output)


@given(st.text() | st.text("0123456789, \nMiBW.").map(HEADER.__add__))
def test_any_output_gives_cards_or_a_clear_error(output):
    try:
        indices = [card.index for card in parse(output)]
    except ToolError:
        return
    assert indices == sorted(set(indices))


@pytest.mark.skipif(not CAPTURES.exists(), reason="no captured hl-smi output beside the checkout")
def test_captured_output_is_read():
    pairs = parse((CAPTURES / "gaudi/index-module-map.csv").read_text())
    assert [card.module_id for card in pairs] == [0, 4, 1, 5, 2, 6, 3, 7]
    columns = (
        "index uuid name driver memory.total memory.used memory.free power.draw max temperature.aip load"
    )
    card = parse((CAPTURES / "gaudi/gaudi3-1.22-csv-noheader.csv").read_text(), columns.split())[1]
    assert (card.memory, card.power, card.temperature) == (
        Memory(131072 * MIB, 672 * MIB, 130400 * MIB),
        230,
        39,
    )
    for table in CAPTURES.glob("gaudi/*table*.txt"):
        with pytest.raises(ToolError):
            parse(table.read_text())
