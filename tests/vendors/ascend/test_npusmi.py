import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Memory
from accel_widget.system.tools import ToolError
from accel_widget.vendors.ascend import read
from accel_widget.vendors.ascend.npusmi import Chip, Process, parse_info, parse_map

from rig import CAPTURES, MIB
from rig.vendors.ascend import chip, id_map, info

TABLE = info(chip(2), chip(5, used=41000, load=63), processes=[("5 0", 881, "python3", 37700)])
DUO = """
| NPU  Name    | Health       | Power(W)   Temp(C)  Hugepages-Usage(page) |
| Chip Device  | Bus-Id       | AICore(%)  Memory-Usage(MB)               |
| 4    310P3   | OK           | NA         55       900 / 900             |
| 1    0       | 0000:0D:00.0 | 12         1500 / 21527                   |
"""
NINE_FIFTY = """
| NPU ID | Name        | Health | Power(W)     Temp(C)           Hugepages-Usage(page) |
|        |             | Bus-Id | NPU Util(%)  Memory-Usage(MB)  HBM-Usage(MB)         |
| 6      | Ascend950DT | OK     | 401.5        47                0 / 0                 |
|        |             | NA     | 88           0 / 0             15000 / 98304         |
| NPU ID | Process id | Process name | Process memory(MB) | Process id in container |
| 6      | 70012      | worker       | 10000              | 41                      |
"""


def figures(found):
    return found.memory.used // MIB, found.memory.total // MIB, found.utilization, found.power


@pytest.mark.parametrize(
    "output",
    [
        TABLE,
        TABLE.replace("\n", " \r\n"),
        TABLE.replace("  ", "\t"),
        TABLE.replace("OK", "\x1b[1;32mOK\x1b[0m"),
        f"Warning: the log level could not be read\n\n{TABLE}\n2 chips\n",
        TABLE.replace("+\n", "+\n\nretrying\n"),
    ],
)
def test_layout_drift_changes_nothing(output):
    table = parse_info(output)
    assert (table.version, table.unread, list(table.chips)) == ("24.1.0", (), [(2, 0), (5, 0)])
    memory = Memory(65536 * MIB, 41000 * MIB, 24536 * MIB)
    processes = (Process(881, "python3", 37700 * MIB),)
    assert table.chips[5, 0] == Chip("910B3", "OK", "0000:a5:00.0", memory, 63, 35, 91.5, processes)
    assert table.chips[2, 0].processes == ()


def test_columns_are_found_by_their_headers():
    duo, new = parse_info(DUO).chips[4, 1], parse_info(NINE_FIFTY).chips[6, 0]
    assert (figures(duo), duo.processes) == ((1500, 21527, 12, None), None)
    assert (figures(new), new.memory.shared) == ((15000, 98304, 88, 401.5), False)
    assert new.processes == (Process(70012, "worker", 10000 * MIB, 41),)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("41000/ 65536", "41,000/ 65,536"),
        ("41000/ 65536", "41000"),
        ("41000/ 65536", "71000/ 65536"),
        ("41000/ 65536  |", "41000/ 655"),
        ("41000/ 65536", "41 000/ 65536"),
        ("HBM-Usage(MB)", "HBM-Usage(GB)"),
    ],
)
def test_memory_in_another_form_is_unknown_and_reported(old, new):
    table = parse_info(TABLE.replace(old, new))
    assert (table.chips[5, 0].memory, table.chips[5, 0].temperature) == (Memory(), 35)
    assert table.unread


def test_an_unreadable_process_row_leaves_no_chip_free():
    table = parse_info(TABLE.replace("881", "8.8e2"))
    assert [found.processes for found in table.chips.values()] == [None, None]
    assert table.unread


@pytest.mark.parametrize(
    "output",
    [
        "",
        "dcmi module initialize failed. ret is -8005\n",
        info(),
        info(chip(0), chip(0)),
        info(chip(0), chip(1).partition("\n")[0] + "\n"),
        info(chip(0).partition("\n")[0] + "\n", chip(1).partition("\n")[0] + "\n"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(output):
    with pytest.raises(ToolError):
        parse_info(output)


def test_a_table_cut_anywhere_gives_no_wrong_figure():
    whole = parse_info(TABLE).chips
    for end in range(len(TABLE)):
        try:
            chips = parse_info(TABLE[:end]).chips
        except ToolError:
            continue
        for key, found in chips.items():
            assert found.memory in (Memory(), whole[key].memory)
            assert {p.memory for p in found.processes or ()} <= {None, 37700 * MIB}
            assert read.state_of(found) in ("unknown", read.state_of(whole[key]))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (id_map((2, 0, 0), (5, 0, 1)).replace("\n", "\r\n"), {(2, 0): (0, 2), (5, 0): (1, 5)}),
        (
            "NPU ID  Chip ID  Chip Logic ID  Chip Phy-ID  Chip Name\n"
            "-1 0 - - Mcu\n3 0 0 6 Ascend910\n3 1 1 7 Ascend910\n3 2 - - Mcu\n",
            {(3, 0): (0, 6), (3, 1): (1, 7)},
        ),
        ("NPU ID Chip ID Chip Logic ID Chip Name Remarks\n7 0 0 910B3 none\n", {(7, 0): (0, 7)}),
        ("note\nNPU ID Slot ID Chip ID Chip Phy-ID Chip Name\n4 17 0 4 Ascend950PR\n", {(4, 0): (4, 4)}),
    ],
)
def test_each_form_of_the_id_map_is_read(output, expected):
    assert {key: (place.logical, place.physical) for key, place in parse_map(output).items()} == expected


@pytest.mark.parametrize("output", ["", "0 0 0 910B\n", id_map((0, 0, 0), (1, 0, 0)), id_map()])
def test_a_map_that_cannot_be_trusted_is_refused(output):
    with pytest.raises(ToolError):
        parse_map(output)


@given(
    st.sampled_from([TABLE, DUO, NINE_FIFTY, id_map((0, 0, 0), (1, 0, 1))]),
    st.integers(0, 1200),
    st.integers(0, 30),
    st.text() | st.text("0123456789|/ -.\n)") | st.sampled_from(["9" * 5000, "|" * 5000, " " * 50000]),
)
def test_any_output_gives_chips_or_a_clear_error(sample, at, length, inserted):
    output = sample[:at] + inserted + sample[at + length :]
    for parse in (parse_map, parse_info):
        try:
            result = parse(output)
        except ToolError as error:
            result = str(error)
        if isinstance(result, str):
            assert result.startswith("npu-smi")
    for found in getattr(result, "chips", {}).values():
        assert 0 <= read.idle_level(found) <= (found.memory.used or 0) <= (found.memory.total or 0)


@pytest.mark.parametrize(
    ("name", "idle"),
    [("910B4-1", 3400), ("Ascend910", 3419), ("Ascend950PR", 5363), ("310P3", 1789), ("910B", 1)],
)
def test_a_chip_is_free_up_to_its_idle_level(name, idle):
    def state(used, **more):
        return read.state_of(Chip(name, memory=Memory(65536 * MIB, used * MIB), **{"processes": (), **more}))

    assert (state(idle), state(idle + 512)) == ("free", "busy")
    assert (state(idle, processes=None), state(idle, utilization=7)) == ("unknown", "busy")


def test_a_model_without_an_idle_level_is_never_free():
    assert read.state_of(Chip("990X", memory=Memory(MIB, 0), processes=())) == "unknown"


@pytest.mark.skipif(not CAPTURES.exists(), reason="no captured npu-smi output beside the checkout")
@pytest.mark.parametrize(
    ("capture", "states", "last", "pids"),
    [
        ("310b4-23.0", "unknown", (3628, 15609, 0, None), None),
        ("310p3-duo-24.1", "busy " * 4, (35204, 43693, 0, None), [3034989]),
        ("910a-23.0", "busy " * 8, (31842, 32768, 71, 189.2), [5153]),
        ("910b2c-23.0", "busy busy", (20687, 65536, 0, 99.6), None),
        ("910b3-container-25.2", "free", (3198, 65536, 0, 92.8), []),
        ("910c-a3-25.2", "free free free busy", (10568, 65536, 0, None), [990711]),
        ("950pr-25.7", "busy", (121576, 131072, 0, 210.3), [210284, 209907]),
    ],
)
def test_captured_tables_are_read(capture, states, last, pids):
    table = parse_info((CAPTURES / f"ascend/npu-smi-info-{capture}.txt").read_text())
    chips = list(table.chips.values())
    assert ([read.state_of(found) for found in chips], table.unread) == (states.split(), ())
    assert (figures(chips[-1]), chips[-1].memory.shared) == (last, capture.startswith("310b"))
    assert (None if chips[-1].processes is None else [p.pid for p in chips[-1].processes]) == pids
