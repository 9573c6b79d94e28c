import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Device, PinError
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.tpu import CHIPS, OLD_CHIPS, PATHS, VARIABLES, VENDOR

from rig.records import Desk

visibility = VENDOR.pinning.visibility

HOST_BOUNDS, PROCESS_BOUNDS = "TPU_CHIPS_PER_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"
PRESET = {HOST_BOUNDS: "2,2,1", "TPU_HOST_BOUNDS": "1,1,1", "TPU_PROCESS_ADDRESSES": "local"}


def chips(count=4, model="v6e", xla_devices=1):
    extra = {"xla_devices": xla_devices, "reachable": True, "numbered": True}
    devices = (Device(f"tpu:{n}", "tpu", n, model=model, state="free") for n in range(count))
    return DriverReport(
        "tpu", tuple(DeviceReading(d, extra={**extra, "nodes": [f"/dev/vfio/{d.index}"]}) for d in devices)
    )


def ids(*indices):
    return tuple(f"tpu:{index}" for index in indices)


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        ({}, ids(0, 1, 2, 3)),
        (PRESET, ids(0, 1, 2, 3)),
        ({CHIPS: "3, 2"}, ids(2, 3)),
        ({OLD_CHIPS: "1"}, ids(1)),
        ({CHIPS: "0,1", OLD_CHIPS: "1,0"}, ids(0, 1)),
        ({CHIPS: "0", PATHS: "/dev/vfio/2"}, ids(2)),
        ({CHIPS: "1", PROCESS_BOUNDS: "1,1,1", HOST_BOUNDS: "2,2,1"}, ids(1)),
    ],
)
def test_a_sound_mask_is_read_without_a_finding(mask, visible):
    found = visibility(mask, chips())
    assert (found.allowed, found.visible, found.findings) == (visible, visible, ())


@pytest.mark.parametrize(
    ("mask", "code", "words"),
    [
        ({CHIPS: ""}, "invalid", "is empty"),
        ({CHIPS: "0,4"}, "invalid", "names '4'"),
        ({CHIPS: "0-3"}, "invalid", "names '0-3'"),
        ({CHIPS: "1,1"}, "invalid", "'1' twice"),
        ({PATHS: "/dev/vfio/96"}, "invalid", PATHS),
        ({HOST_BOUNDS: "2x2"}, "invalid", "'2x2'"),
        ({CHIPS: "0", OLD_CHIPS: "1"}, "contradiction", OLD_CHIPS),
        ({CHIPS: "0", **PRESET}, "contradiction", "grid of 4"),
        ({PROCESS_BOUNDS: "1,1,1"}, "contradiction", "grid of 1"),
    ],
)
def test_a_doubtful_mask_is_unknown_and_names_its_fault(mask, code, words):
    found = visibility(mask, chips())
    assert (found.visible, [(f.code, words in f.message) for f in found.findings]) == (
        None,
        [(f"mask.{code}", True)],
    )


@given(st.dictionaries(st.sampled_from(VARIABLES), st.text("0123, ²") | st.just("9" * 5000 + ",1,1")))
def test_a_mask_is_either_understood_or_a_finding(mask):
    found = visibility(mask, chips())
    assert (found.visible is None) == bool(found.findings)


def test_a_pin_writes_both_spellings_of_the_bounds_and_unpin_restores_the_hosts():
    desk = Desk(chips(), **PRESET)
    desk.environ[PATHS] = "/dev/vfio/0"
    before = dict(desk.environ)
    outcome = desk.pin("3,2")
    assert (outcome.pin.devices, outcome.reply.warnings) == (ids(2, 3), ())
    assert desk.environ == {
        **PRESET,
        CHIPS: "2,3",
        HOST_BOUNDS: "1,2,1",
        PROCESS_BOUNDS: "1,2,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
    }
    desk.unpin()
    assert desk.environ == before


@pytest.mark.parametrize("launch", [{}, PRESET, {HOST_BOUNDS: "2,2,1", "TPU_HOST_BOUNDS": "2,2,1"}])
def test_a_pin_of_every_chip_leaves_the_hosts_own_bounds(launch):
    desk = Desk(chips(), **launch)
    in_a_pod = launch.get("TPU_HOST_BOUNDS") == "2,2,1"
    assert bool(desk.pin("1").reply.warnings) == in_a_pod
    assert desk.pin("all").pin.devices == ids(0, 1, 2, 3)
    assert desk.environ == launch


@pytest.mark.parametrize(
    ("count", "model", "larger"),
    [
        (4, "v4", "0,1; 2,3"),
        (8, "v5e", "0,1; 2,3; 4,5; 6,7"),
        (8, "v6e", "0,1; 2,3; 4,5; 6,7; 0,1,2,3; 4,5,6,7"),
    ],
)
def test_exactly_the_sets_that_a_refusal_lists_can_be_pinned(count, model, larger):
    sets = f"{'; '.join(map(str, range(count)))}; {larger}"
    accepted, refusals = [], []
    for size in range(1, count):
        for part in itertools.combinations(map(str, range(count)), size):
            desk = Desk(chips(count, model))
            try:
                assert bool(desk.pin(",".join(part)).reply.warnings) == (size == 4)
                accepted.append(",".join(part))
            except PinError as error:
                refusals.append((str(error).partition("You can pin: ")[2], desk.environ))
    assert "; ".join(accepted) == sets
    assert refusals == [(f"{sets}; all.", {})] * len(refusals)


def test_an_allocation_of_another_shape_can_be_pinned_as_it_came():
    launch = {CHIPS: "1,2", HOST_BOUNDS: "1,2,1", "TPU_HOST_BOUNDS": "1,1,1"}
    desk = Desk(chips(), **launch)
    with pytest.raises(PinError, match="outside"):
        desk.pin("0")
    desk.pin("2")
    assert (desk.pin("all").pin.devices, desk.environ) == (ids(1, 2), launch)


def test_none_and_a_part_of_an_unknown_generation_are_refused():
    with pytest.raises(PinError, match="PJRT_DEVICE=CPU"):
        Desk(chips()).pin("none")
    with pytest.raises(PinError, match="You can pin: all"):
        Desk(chips(model="8t", xla_devices=None)).pin("0")


def test_a_chip_with_two_xla_devices_is_named_by_the_first():
    report = chips(model="v3", xla_devices=2)
    assert Desk(report).pin("2,3").pin.torch_devices == ("xla:0", "xla:2")
    assert visibility({CHIPS: "2,3"}, report).hints == {"tpu:2": "and xla:1", "tpu:3": "and xla:3"}
