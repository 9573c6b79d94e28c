import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Finding, PinError
from accel_widget.vendors.intel import HIERARCHY, MASK, NOSET, ORDER, SELECTOR, VENDOR
from accel_widget.vendors.intel.visibility import SelectorError, apply_selector, parse_selector
from accel_widget.vendors.readings import DriverReport

from rig import CAPTURES
from rig.records import Desk
from rig.vendors.intel import ARC, IGPU, MAX, report

visibility = VENDOR.pinning.visibility

FOUR = report(ARC, ARC, ARC, ARC)
COMPOSITE = {HIERARCHY: "COMPOSITE"}


def read(machine, mask=None, value=None, **more):
    """The visible devices' numbers, and the findings' codes."""
    found = visibility({MASK: mask, SELECTOR: value, **more}, machine)
    ids = None if found.visible is None else " ".join(id_.removeprefix("intel:") for id_ in found.visible)
    return ids, " ".join(finding.code.removeprefix("mask.") for finding in found.findings)


@pytest.mark.parametrize(
    ("mask", "visible", "codes"),
    [
        (None, "0 1 2 3", ""),
        ("", "0 1 2 3", ""),
        ("default", "0 1 2 3", ""),
        ("3,1,3", "1 3", ""),
        ("1, 2,", "1 2", ""),
        ("0x2,03", "2 3", ""),
        ("1.0", "1", ""),
        ("4294967298", "2", ""),
        ("7,1", "1", "invalid"),
        ("1.1,2", "2", "invalid"),
        ("1-3", "1", "invalid"),
        ("-1", "", "hides-all"),
        ("010", "", "hides-all"),
        ("0,,1", None, "invalid"),
        ("gpu", None, "invalid"),
        ("0.x", None, "invalid"),
        pytest.param("9" * 5000, None, "invalid", id="huge"),
    ],
)
def test_the_mask_is_read_as_the_driver_reads_it(mask, visible, codes):
    assert read(FOUR, mask) == (visible, codes)


@pytest.mark.parametrize(
    ("mask", "value", "visible", "codes"),
    [
        (None, "*:GPU", "0 1 2 3", ""),
        (None, "level_zero:2,0", "0 2", ""),
        (None, "level_zero:0;level_zero:1;opencl:3", "0 1", ""),
        (None, "!opencl:*", "0 1 2 3", ""),
        (None, "!*:cpu", "0 1 2 3", ""),
        ("2,3", "level_zero:0,1", "2 3", ""),
        ("2,3", "level_zero:1", "3", ""),
        ("2", "level_zero:2", "", "contradiction"),
        ("1,2", "level_zero:1,2", "2", "contradiction"),
        (None, "level_zero:1,9", "1", "invalid"),
        (None, "level_zero:1-3", "1", "invalid"),
        (None, "level_zero:9", "", "hides-all"),
        (None, "level_zero:0.0", "", "hides-all"),
        (None, "opencl:gpu", "", "hides-all"),
        (None, "!level_zero:*", "", "hides-all"),
        (None, "", "", "hides-all"),
        (None, "NoDevFiles", "", "hides-all"),
        ("bad", "opencl:*", "", "hides-all"),
        ("9", "level_zero:0", "", "hides-all"),
        (None, "level_zero:", "", "invalid"),
        (None, "!level_zero:1", "", "invalid"),
    ],
)
def test_the_selector_counts_what_the_mask_leaves(mask, value, visible, codes):
    assert read(FOUR, mask, value) == (visible, codes)


def test_a_selector_copied_from_sycl_ls_is_flagged_with_the_right_one():
    desk = Desk(report(ARC, IGPU), **{SELECTOR: "level_zero:gpu:0"})
    (state,) = desk.states()
    (finding,) = state.findings
    assert [device.visible for device in state.devices] == [False, False]
    assert (finding.code, finding.command) == ("mask.invalid", f"%env {SELECTOR}=level_zero:0")
    assert "'level_zero:gpu:0' is not of the form" in finding.message
    assert desk.pin("intel:0", force=True).pin.variables == {MASK: "0", SELECTOR: "level_zero:0"}


def test_a_device_that_the_selector_excludes_is_outside_the_allocation():
    assert Desk(FOUR, **{SELECTOR: "!level_zero:1"}).ids("allocated") == ["intel:0", "intel:2", "intel:3"]


@pytest.mark.skipif(not CAPTURES.exists(), reason="no captures")
def test_every_measured_selector_is_read_as_it_was_measured():
    for case in json.loads((CAPTURES / "xpu/selector-measured.json").read_text())[1:]:
        try:
            found = apply_selector(parse_selector(case["value"]), "opencl", "cpu", [0, 0, 0])
            ours = (0 if found.spoiled_by else len(found.devices), False)
        except SelectorError:
            ours = (0, True)
        assert ours == (case["devices"], bool(case["error"])), case


def test_the_hierarchy_decides_what_the_numbers_count():
    tiles, cards = report(MAX, MAX), report(MAX, MAX, **COMPOSITE)
    assert read(tiles, "1,2") == read(tiles, "1,2", **{HIERARCHY: "COMBINED"}) == ("0.1 1.0", "")
    assert read(tiles, "0.1,3") == ("1.1", "invalid")
    assert read(cards, "1", **COMPOSITE) == ("1", "")
    assert visibility({MASK: "1.1", **COMPOSITE}, cards).hints == {"intel:1": "only tile 1"}
    assert visibility({SELECTOR: "level_zero:0.1", **COMPOSITE}, cards).hints == {"intel:0": "only tile 1"}


def test_devices_that_are_not_those_listed_get_no_torch_name():
    split = visibility({SELECTOR: "level_zero:*.*", **COMPOSITE}, report(MAX, MAX, **COMPOSITE))
    joined = visibility({MASK: "1", **COMPOSITE}, report(MAX, MAX))
    assert (split.visible, split.ordered) == (("intel:0", "intel:1"), False)
    assert (joined.visible, joined.ordered) == (("intel:1.0", "intel:1.1"), False)


def test_a_pin_writes_both_variables_in_the_runtimes_order():
    desk = Desk(FOUR)
    pin = desk.pin("3,2").pin
    assert (pin.devices, pin.torch_devices) == (("intel:2", "intel:3"), ("xpu:0", "xpu:1"))
    assert desk.environ == {MASK: "2,3", SELECTOR: "level_zero:0,1"}
    desk.unpin()
    assert desk.environ == {}


def test_none_hides_all_from_both_the_driver_and_sycl():
    desk = Desk(FOUR)
    desk.pin("none")
    assert read(FOUR, desk.environ[MASK])[0] == read(FOUR, None, desk.environ[SELECTOR])[0] == ""


def test_a_tile_is_pinned_by_its_flat_number():
    assert Desk(report(MAX, MAX)).pin("intel:1.0").pin.variables == {MASK: "2", SELECTOR: "level_zero:0"}


@pytest.mark.parametrize("launch", [{MASK: "1.1", **COMPOSITE}, {MASK: "3"}])
def test_a_pin_does_not_widen_one_tile_to_its_card(launch):
    desk = Desk(report(MAX, MAX, **COMPOSITE), **launch)
    desk.environ |= {MASK: "", **COMPOSITE}
    assert desk.pin("intel:1").pin.variables[MASK] == "1.1"


def test_ordering_by_address_changes_the_mask_and_no_id():
    desk = Desk(report(ARC, IGPU, **{ORDER: "1"}), **{ORDER: "1"})
    assert desk.pin("intel:0").pin.variables[MASK] == "1"
    assert desk.pin("intel:0,intel:1").pin.devices == ("intel:1", "intel:0")
    assert read(report(ARC, IGPU), "0", **{ORDER: "0"}) == ("0", "")


def test_torch_takes_an_integrated_gpu_only_where_it_sees_no_other():
    machine = report(ARC, IGPU)
    assert Desk(machine).ids("torch_device") == ["intel:0"]
    assert Desk(machine).pin("intel:1").pin.torch_devices == ("xpu:0",)
    (warning,) = VENDOR.pinning.plan(machine.devices, [{}, {}], machine).warnings
    assert "intel:1" in warning


@pytest.mark.parametrize("value", [None, "level_zero:gpu", "level_zero:0,1,2,3"])
@pytest.mark.parametrize("switch", ["1", "True"])
def test_rays_switch_leaves_the_selector_alone(switch, value):
    launch = {NOSET: switch, **({SELECTOR: value} if value else {})}
    desk = Desk(FOUR, **launch)
    desk.pin("2,3")
    assert (desk.environ, desk.ids("visible")) == ({**launch, MASK: "2,3"}, ["intel:2", "intel:3"])


def test_rays_switch_refuses_what_the_mask_alone_cannot_expose():
    launch = {NOSET: "1", SELECTOR: "level_zero:2,3"}
    desk = Desk(FOUR, **launch)
    with pytest.raises(PinError, match=NOSET):
        desk.pin("2")
    assert desk.environ == launch
    assert Desk(FOUR, **launch | {NOSET: "0"}).pin("2").pin.variables[SELECTOR] == "level_zero:0"


def test_unknown_numbering_refuses_every_pin_but_none():
    machine = report(ARC, IGPU, doubt="they belong to different drivers")
    assert (read(machine), read(machine, "0")) == (("0 1", ""), (None, "ambiguous"))
    with pytest.raises(PinError, match="different drivers"):
        Desk(machine).pin("intel:0")
    assert Desk(machine).pin("none").pin.devices == ()


def test_a_lost_gpu_may_shift_the_numbers_of_those_after_it():
    lost = Finding("intel.device-lost", "error", "", "", device="intel:1")
    desk = Desk(DriverReport("intel", FOUR.readings, (lost,)))
    assert desk.pin("0").pin.devices == ("intel:0",)
    with pytest.raises(PinError, match="intel:1 is lost"):
        desk.pin("2")


LAYOUTS = st.fixed_dictionaries(
    {}, optional={HIERARCHY: st.sampled_from(["FLAT", "COMPOSITE", "flat"]), ORDER: st.sampled_from("01")}
)
MODELS = st.sampled_from([(ARC, ARC, IGPU), (MAX, MAX), (MAX, ARC), (IGPU,)])
PIECES = ["level_zero:", "*:", "!", ";", ",", ".", "*", "gpu", "0", "1", "2", "-", " ", "0x", "9" * 5000]


@given(MODELS, LAYOUTS, st.data())
def test_any_set_of_devices_can_be_pinned(models, variables, data):
    machine = report(*models, **variables)
    ids = data.draw(st.lists(st.sampled_from([d.id for d in machine.devices]), min_size=1, unique=True))
    desk = Desk(machine, **variables)
    desk.pin(ids)
    assert sorted(desk.ids("visible")) == sorted(ids)


@given(MODELS, LAYOUTS, LAYOUTS, st.data())
def test_any_values_have_a_reading_and_hide_nothing_in_silence(models, listed, variables, data):
    values = st.none() | st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
    machine = report(*models, **listed)
    found = visibility({MASK: data.draw(values), SELECTOR: data.draw(values), **variables}, machine)
    assert set(found.visible or ()) <= set(found.allowed or ()) <= {d.id for d in machine.devices}
    assert found.visible or found.findings
    assert all(len(finding.message) < 700 for finding in found.findings)
