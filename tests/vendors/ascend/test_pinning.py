import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Device, PinError
from accel_widget.vendors.ascend import MASK, VENDOR
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig.records import Desk

visibility = VENDOR.pinning.visibility


def chips(count=4, doubt=None):
    devices = (Device(f"ascend:{n}", "ascend", n, state="free") for n in range(count))
    return DriverReport("ascend", tuple(DeviceReading(device, extra={"doubt": doubt}) for device in devices))


@pytest.mark.parametrize(
    ("value", "seen", "code", "named"),
    [
        (None, [0, 1, 2, 3], None, None),
        ("1,3", [1, 3], None, None),
        ("01,3,", [1, 3], None, None),
        ("", [], "hides-all", "every"),
        ("-1", [], "hides-all", "every"),
        ("4", [], "hides-all", "id '4'"),
        (",1", [], "hides-all", "every"),
        ("1,0", [], "hides-all", "0 does not"),
        ("1,1", [], "hides-all", "1 does not"),
        ("0,1,4", [0, 1], "invalid", "at '4'"),
        ("1,7,0", [1], "invalid", "at '7'"),
        ("0, 1", [0], "invalid", "at ' 1'"),
        ("0,,1", [0], "invalid", "at ''"),
        ("1-3", [1], "invalid", "at '1-3'"),
        pytest.param("2," + "9" * 5000, [2], "invalid", "at '999", id="huge"),
    ],
)
def test_the_mask_is_read_as_torch_npu_reads_it(value, seen, code, named):
    found = visibility({MASK: value}, chips())
    assert found.visible == tuple(f"ascend:{n}" for n in seen)
    assert [(f.code, named in f.message) for f in found.findings] == [(f"mask.{code}", True)] * bool(code)


def test_an_unsorted_inherited_mask_is_flagged_and_a_pin_repairs_it():
    # gpustack/gpustack#2527
    desk = Desk(chips(9), **{MASK: "0,2,4,6,1,3,5,7"})
    (finding,) = visibility(desk.environ, chips(9)).findings
    assert "Write 0,1,2,3,4,5,6,7" in finding.fix
    assert desk.ids("visible") == []
    assert desk.pin("all").pin.variables == {MASK: "0,1,2,3,4,5,6,7"}
    with pytest.raises(PinError, match="outside"):
        desk.pin("8")


def test_a_pin_is_written_and_named_in_ascending_order():
    desk = Desk(chips(12), ASCEND_VISIBLE_DEVICES="4,5")
    pin = desk.pin("10,2").pin
    assert (pin.devices, pin.torch_devices) == (("ascend:2", "ascend:10"), ("npu:0", "npu:1"))
    assert desk.environ == {MASK: "2,10", "ASCEND_VISIBLE_DEVICES": "4,5"}
    assert (desk.pin("none").pin.variables, desk.ids("visible")) == ({MASK: "-1"}, [])


def test_guessed_ids_match_no_mask_and_allow_only_none():
    report = chips(doubt="npu-smi ended with status 1")
    assert visibility({MASK: "1"}, report).visible is None
    with pytest.raises(PinError, match="status 1"):
        Desk(report).pin("1")
    assert Desk(report).pin("none").pin.devices == ()


@given(st.text() | st.text("01234,- "))
def test_any_mask_exposes_ascending_chips_or_is_flagged(value):
    found = visibility({MASK: value}, chips())
    assert list(found.visible) == sorted(set(found.visible))
    if not found.findings:
        assert found.visible == tuple(f"ascend:{int(entry)}" for entry in value.split(",") if entry)
