import os
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import PinError
from accel_widget.vendors.nvidia import MASK, ORDER, VENDOR

from rig.machine import uuid_of
from rig.records import Desk, gpu, nvidia, sliced, unreachable

visibility = VENDOR.pinning.visibility

U0, U1, U2 = (uuid_of(f"nvidia:{index}") for index in range(3))
MIXED = nvidia(gpu(0, "Tesla T4"), gpu(1), gpu(2))


def seen(value, report=None, order=None):
    visible = visibility({MASK: value, ORDER: order}, report or nvidia()).visible
    return None if visible is None else " ".join(id_.removeprefix("nvidia:") for id_ in visible)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "0 1 2 3"), ("", ""), ("2,1", "2 1"), ("0,2,-1,1", "0 2"), ("0,99,1", "0"), ("-1", ""),
        ("NoDevFiles", ""), ("all", ""), ("0,1,0", ""), ("0, 1", "0 1"), ("1gpu2,2x", "1 2"), ("0-2", "0"),
        ("0,,1", "0"), ("1,", "1"), ("01,+2", "1 2"), ("9" * 5000, ""), ("\u0661", ""),
        (U2[:12], "2"), (f"{U1},{U0}", "1 0"), ("GPU-", ""), (f"{U1},{U1[:12]}", ""), (f"0,{U1}", "0"),
        (f"{U1},0", "1"), (f"{U1},GPU-nothing,{U0}", "1"), (U1.lower(), ""),
    ],
    ids=lambda value: str(value)[:20],
)  # fmt: skip
def test_a_mask_is_read_as_the_driver_reads_it(value, expected):
    assert seen(value) == expected


@given(st.permutations(range(4)), st.integers(0, 4), st.sampled_from(["-1", "4", "x", "", U0]), st.text())
def test_nothing_after_an_invalid_entry_counts(order, count, invalid, tail):
    head = [str(index) for index in order[: count or 1]]
    assert seen(",".join([*head, invalid, tail])) == " ".join(head)


@pytest.mark.slow
def test_torch_reads_integer_masks_as_we_do():
    torch = pytest.importorskip("torch")

    @given(
        st.lists(st.from_regex(r" ?([+-]?0?[0-3])?(x|gpu2| |\.5)?", fullmatch=True), max_size=5).map(",".join)
    )
    def agree(value):
        with mock.patch.dict(os.environ, {MASK: value}):
            assert seen(value) == " ".join(map(str, torch.cuda._parse_visible_devices()))

    agree()


@pytest.mark.parametrize(
    ("value", "code"), [("", "mask.hides-all"), ("0,0", "mask.hides-all"), ("0,x,1", "mask.invalid")]
)
def test_a_mask_that_misfires_is_a_finding(value, code):
    assert [finding.code for finding in visibility({MASK: value}, nvidia()).findings] == [code]


def test_integers_on_mixed_models_are_ambiguous_without_the_bus_order():
    assert seen("1", MIXED) is None
    assert seen("1", MIXED, "PCI_BUS_ID") == "1"
    assert seen(U1, MIXED) == "1"
    assert Desk(MIXED).ids("visible") == ["nvidia:0", "nvidia:1", "nvidia:2"]
    assert Desk(MIXED).ids("torch_device") == []


def test_an_ambiguous_allocation_needs_force_even_after_our_own_pin():
    desk = Desk(MIXED, CUDA_VISIBLE_DEVICES="1")
    for _ in range(2):
        with pytest.raises(PinError, match=r"unclear.*--force"):
            desk.pin(1)
        desk.pin(1, force=True)
    assert Desk(MIXED, CUDA_VISIBLE_DEVICES="2,0,1").pin(1).pin.devices == ("nvidia:1",)


def test_integers_skip_a_forbidden_gpu_and_are_ambiguous_past_a_lost_one():
    assert seen("1", nvidia(gpu(0), unreachable(1, "denied"), gpu(2))) == "2"
    lost = nvidia(gpu(0), unreachable(1, "lost"), gpu(2))
    assert (seen("0", lost), seen("2", lost), seen(None, lost)) == ("0", None, "0 2")


def test_a_process_sees_one_mig_slice_and_no_whole_gpu_beside_it():
    report = nvidia(gpu(0), *sliced(1, 2))
    one, other = uuid_of("nvidia:1.1"), uuid_of("nvidia:1.0")
    masks = (None, "0", one, f"{one},{other}", f"MIG-{U1}/8/0")
    assert [seen(mask, report) for mask in masks] == ["1.0", "0", "1.1", "1.1", "1.1"]
    assert seen(None, nvidia(*sliced(0, 2, driver=580))) is None
    desk = Desk(report, CUDA_VISIBLE_DEVICES=f"{one},{other}")
    assert desk.ids("allocated") == ["nvidia:1", "nvidia:1.0", "nvidia:1.1"]


def test_a_pin_writes_integers_in_bus_order():
    assert Desk(nvidia()).pin("2,0").pin.variables == {MASK: "2,0", ORDER: "PCI_BUS_ID"}
    assert Desk(nvidia(gpu(0, bus=9), gpu(1, bus=3))).pin(0).pin.variables[MASK] == "1"


@pytest.mark.parametrize(
    ("report", "launch"),
    [
        (nvidia(), {MASK: f"{U0},{U2}"}),
        (nvidia(gpu(0), unreachable(1, "lost"), gpu(2)), {}),
        (nvidia(gpu(0), unreachable(1, "denied"), gpu(2)), {}),
        (nvidia(gpu(0), *sliced(1, 2), gpu(2)), {}),
        (nvidia(*(gpu(index, mps=True) for index in range(3))), {}),
    ],
)
def test_a_pin_writes_uuids_where_integers_are_unsafe(report, launch):
    assert Desk(report, **launch).pin(2).pin.variables[MASK] == U2


def test_a_slice_is_pinned_alone_and_its_gpu_not_at_all():
    desk = Desk(nvidia(gpu(0), *sliced(1, 2)))
    assert desk.pin("1.1").pin.variables[MASK] == uuid_of("nvidia:1.1")
    for devices, message in (("1.0,1.1", "pinned alone"), ("all", "pinned alone"), ("1", "nvidia:1.0, ")):
        with pytest.raises(PinError, match=message):
            desk.pin(devices)


@pytest.mark.parametrize("access", ["lost", "silent"])
def test_no_torch_name_is_given_past_a_gpu_that_cuda_may_or_may_not_count(access):
    assert Desk(nvidia(unreachable(0, access), gpu(1))).ids("torch_device") == []
    assert "nvidia:0" in Desk(nvidia(gpu(0), unreachable(1, access))).ids("torch_device")
