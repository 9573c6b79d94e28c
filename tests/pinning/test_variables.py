"""Variables that are not one vendor's alone."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.model import Device
from accel_widget.pinning.clicks import click
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig.records import Desk, nvidia

AMD = DriverReport(
    "amd",
    tuple(DeviceReading(Device(f"amd:{n}", "amd", n, state="free"), extra={"position": n}) for n in range(2)),
)
CLICKS = st.lists(st.tuples(st.sampled_from(["nvidia:1", "nvidia:3", "amd:0", "amd:1"]), st.booleans()))


@pytest.mark.slow
@given(CLICKS, st.sampled_from([{}, {"GPU_NUM_DEVICES": "4"}, {"HIP_VISIBLE_DEVICES": "1,0"}]))
def test_a_pin_changes_only_its_vendor_and_unpin_restores_all(clicks, launch):
    desk = Desk(nvidia(), AMD, **launch)
    for device, pinned in clicks:
        click(desk.pins, "add" if pinned else "unpin", device, desk.reports)
        for report in desk.reports:
            ids = {device.id for device in report.devices}
            assert ids.intersection(desk.ids("visible")) == (ids.intersection(desk.ids("pinned")) or ids)
    desk.unpin()
    assert desk.environ == launch


def test_amd_alone_sets_both_variables_and_the_reply_names_a_side_effect():
    assert Desk(AMD).pin(1).pin.variables == {"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "1"}
    assert "HIP_VISIBLE_DEVICES is 0,1" in str(Desk(nvidia(), AMD).pin("nvidia:none").reply)


def test_a_gpu_pin_keeps_xlas_count_in_step():
    desk = Desk(nvidia(), GPU_NUM_DEVICES="4")
    assert desk.pin("0,1").pin.variables["GPU_NUM_DEVICES"] == desk.environ["GPU_NUM_DEVICES"] == "2"
    assert "GPU_NUM_DEVICES" not in Desk(nvidia()).pin("0,1").pin.variables


def test_a_card_that_is_listed_only_as_its_parts_stands_for_them():
    parts = [
        replace(r, device=replace(r.device, id=f"amd:0.{n}", index=0, parent="amd:0"))
        for n, r in enumerate(AMD.readings)
    ]
    assert Desk(DriverReport("amd", tuple(parts))).pin(0).pin.devices == ("amd:0.0", "amd:0.1")


def test_a_pin_that_another_vendors_has_overwritten_claims_nothing():
    desk = Desk(nvidia(), AMD)
    desk.pin("nvidia:1")
    desk.reports = (DriverReport("nvidia"), AMD)
    desk.pin("amd:0")
    assert [device.id for device in desk.pins.store.own.claims] == ["amd:0"]
