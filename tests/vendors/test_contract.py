"""What every vendor must do. Its stand-in machine is the module of its name in rig/vendors."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.vendors import VENDORS

from rig import column
from rig.machine import stand_in
from rig.records import Desk

every_vendor = pytest.mark.parametrize("name", VENDORS)


def idle_state(name):
    """A vendor whose driver cannot prove a device free says so in its stand-in."""
    return getattr(stand_in(name), "IDLE_STATE", "free")


@pytest.mark.slow
@every_vendor
def test_devices_have_the_documented_fields(name, machine):
    ids = stand_in(name).idle(machine)
    document = machine.snapshot()
    assert list(document) == ["schema", "host", "time", "simulated", "host_memory", "devices", "findings"]
    assert (document["schema"], document["simulated"], document["findings"]) == (1, False, [])
    assert column(document, "id") == ids
    for device in document["devices"]:
        assert " ".join(device) == (
            "id vendor index parent module_id name model uuid pci state exclusive allocated visible pinned "
            "torch_device memory utilization temperature power power_limit holders"
        )
        assert (device["state"], device["allocated"], device["visible"]) == (idle_state(name), True, True)
        assert not device["holders"]
        memory = device["memory"]
        assert (memory["used"] or 0) + (memory["free"] or 0) <= memory["total"]


def doctor(machine, *flags):
    return machine.python("-m", "accel_widget", "doctor", *flags)


@pytest.mark.slow
@every_vendor
def test_the_doctor_counts_the_devices(name, machine):
    ids = stand_in(name).idle(machine)
    (model,) = set(column(machine.snapshot(), "model"))
    assert doctor(machine).splitlines() == [
        f"Accelerators: {len(ids)} × {model}",
        "Frameworks: none",
        "No problem found.",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VENDORS if hasattr(stand_in(name), "split")])
def test_the_doctor_counts_cards_that_are_split(name, machine):
    parts = stand_in(name).split(machine)
    document = machine.snapshot()
    assert [device["id"] for device in document["devices"] if device["parent"]] == parts
    assert doctor(machine).splitlines() == [
        f"Accelerators: 2 × {document['devices'][0]['model']}, as 4 devices",
        "Frameworks: none",
        "No problem found.",
    ]
    report = doctor(machine, "--report")
    assert [part for part in parts if f"| {part} |" in report] == parts


@pytest.mark.slow
@every_vendor
def test_the_kernel_never_loads_a_vendor_library(name, machine, start_kernel):
    ids, libraries = stand_in(name).idle(machine), stand_in(name).LIBRARIES
    # Preloading would put the stand-in in the kernel by itself, so only the kernel's children get it.
    preload = machine.env.pop("LD_PRELOAD", "")
    kernel = start_kernel()
    kernel.run(f"%env LD_PRELOAD={preload}\n%accel info\n%accel")
    if VENDORS[name].variables:
        kernel.run(f"%accel pin {ids[-1]}\n%accel unpin")
    assert column(kernel.snapshot(), "state") == [idle_state(name)] * len(ids)

    def mapped(pid):
        with open(f"/proc/{pid}/maps") as maps:
            text = maps.read()
        return [library for library in libraries if library in text]

    (probe,) = kernel.probes
    assert (mapped(kernel.pid), bool(mapped(probe.pid))) == ([], bool(libraries))
    modules = ("pynvml", "pyhlml", "dpctl", "grpc", "torch", "torch_xla", "habana_frameworks")
    assert kernel.value(f"[m for m in {modules} if m in sys.modules]") == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VENDORS if hasattr(stand_in(name), "fail_first")])
def test_a_device_that_hangs_or_crashes_costs_only_itself(name, machine):
    ids = stand_in(name).idle(machine)
    for fault, code in (("hang", "timeout"), ("crash", "probe-failed")):
        stand_in(name).fail_first(machine, fault)
        document = machine.snapshot(timeout=2)
        assert column(document, "state") == ["unavailable"] + [idle_state(name)] * (len(ids) - 1)
        assert [(f["code"], f["device"]) for f in document["findings"]] == [(f"{name}.{code}", ids[0])]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VENDORS if hasattr(stand_in(name), "fail_first")])
def test_a_pin_stays_shown_and_undoable_while_the_first_device_fails(name, machine, start_kernel):
    first, *_, last = stand_in(name).idle(machine)
    kernels = {first: start_kernel(), last: start_kernel()}
    for id_, kernel in kernels.items():
        kernel.run(f"%accel pin {id_}\n%config Accel.timeout = 2")
    stand_in(name).fail_first(machine, "hang")
    for id_, kernel in kernels.items():
        devices = kernel.snapshot()["devices"]
        assert (devices[0]["state"], [d["id"] for d in devices if d["pinned"]]) == ("unavailable", [id_])
        assert "Unpinned" in kernel.run("%accel unpin").text


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VENDORS if VENDORS[name].variables])
def test_a_pin_is_too_late_once_the_runtime_has_started(name, machine, start_kernel):
    first, *_, last = stand_in(name).idle(machine)
    kernel = start_kernel()
    kernel.run(f"%accel pin {last}")
    kernel.run(stand_in(name).start_on_last(machine))
    assert "Too late" in kernel.refusal(f"%accel pin {first}")
    assert "Too late" in kernel.refusal("%accel unpin")
    kernel.run(f"%accel pin {last}")
    assert [device["id"] for device in kernel.snapshot()["devices"] if device["visible"]] == [last]


@pytest.mark.parametrize("name", [name for name in VENDORS if VENDORS[name].variables])
def test_each_usable_demo_device_can_be_pinned_alone(name):
    for simulation in VENDORS[name].simulations.values():
        report = simulation(1000.0)
        assert report != simulation(1003.0)
        for device in (device for device in report.devices if device.state != "unavailable"):
            desk = Desk(report)
            assert set(desk.pin(device.id).pin.variables) <= set(VENDORS[name].variables)
            assert desk.ids("visible") == desk.ids("pinned") == [device.id]


@pytest.mark.slow
@every_vendor
@given(data=st.data())
def test_any_mask_has_a_reading(name, data):
    vendor = VENDORS[name]
    report = data.draw(st.sampled_from(list(vendor.simulations.values())))(0.0)
    values = st.none() | st.text() | st.text("0123456789,- GPUMI5ed")
    reading = vendor.pinning.visibility(
        {variable: data.draw(values) for variable in vendor.variables}, report
    )
    for ids in (reading.allowed or (), reading.visible or ()):
        assert len(set(ids)) == len(ids)
        assert set(ids) <= {device.id for device in report.devices}


def test_two_vendors_share_a_snapshot_and_fail_apart(machine):
    machine.nvidia(1).gaudi(1)
    assert column(machine.snapshot(), "id") == ["nvidia:0", "gaudi:0"]
    machine.fail("nvidia", "crash")
    document = machine.snapshot()
    assert column(document, "id") == ["gaudi:0"]
    assert document["findings"][0]["code"] == "nvidia.probe-failed"


@pytest.mark.slow
@every_vendor
def test_the_record_has_the_snapshots_figures_and_books_no_idle_device(name, machine):
    stand_in(name).idle(machine)
    script = (
        "import accel_widget as a, json\nwith a.measure() as usage: pass\n"
        "print(json.dumps([usage.devices, a.history().samples, a.snapshot().to_dict()['devices']]))"
    )
    rows, samples, devices = json.loads(machine.python("-c", script))
    assert [row["device"] for row in rows] == ["cpu"]
    figures = {d["id"]: (d["memory"]["used"], d["utilization"]) for d in devices}
    assert {s["device"]: (s["used"], s["utilization"]) for s in samples if s["device"] != "cpu"} == {
        id_: known for id_, known in figures.items() if known != (None, None)
    }
