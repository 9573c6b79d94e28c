import json
import os
import shutil

import pytest

from accel_widget.model import Holder
from accel_widget.vendors.neuron.read import occupancy

from rig import CAPTURES, GIB, codes, column
from rig.privileges import unprivileged_snapshot
from rig.vendors.neuron import SYSFS, build, on_bus, use

RANGE = "NEURON_RT_VISIBLE_CORES"


def test_memory_is_the_sum_of_the_cores_and_no_tool_is_run(machine):
    build(machine, 11).tool("neuron-ls", f"open({str(machine.root / 'ran')!r}, 'w')")
    use(machine, 10, 0, 3 * GIB)
    use(machine, 10, 1, 2 * GIB)
    machine.start("/dev/neuron10", notebook="serve.ipynb")
    document = machine.snapshot()
    assert (column(document, "state"), codes(document)) == (["free"] * 10 + ["busy"], [])
    device = document["devices"][10]
    assert device["memory"] == {"total": 32 * GIB, "used": 5 * GIB, "free": 27 * GIB, "shared": False}
    assert (device["torch_device"], device["utilization"]) == ("xla:20", None)
    assert [holder["notebook"] for holder in device["holders"]] == ["serve.ipynb"]
    assert not (machine.root / "ran").exists()


def test_a_monitor_is_no_holder(machine):
    build(machine, 1).start("/dev/neuron0", code="open('/proc/self/comm', 'wb', 0).write(b'neuron-top')")
    assert column(machine.snapshot(), "state") == ["free"]


@pytest.mark.parametrize(
    ("used", "pids", "complete", "state", "shares"),
    [
        (9, [1], True, "busy", [9]),
        (9, [1], False, "busy", [None]),
        (9, [1, 2], True, "busy", [None, None]),
        (9, [], False, "busy", None),
        (0, [1], True, "busy", [0]),
        (0, [], False, "free", []),
        (None, [], False, "unknown", None),
    ],
)
def test_memory_is_a_holders_only_where_no_other_can_hide(used, pids, complete, state, shares):
    found, holders = occupancy(used, [Holder(pid) for pid in pids], complete)
    assert (found, None if holders is None else [holder.memory for holder in holders]) == (state, shares)


def test_an_unknown_model_has_an_unknown_capacity(machine):
    use(build(machine, 1, "Trainium9"), 0, 0, GIB)
    assert column(machine.snapshot(), "memory") == [
        {"total": None, "used": GIB, "free": None, "shared": False}
    ]


def test_a_bad_counter_costs_only_its_device(machine):
    build(machine, 5)
    for index, value in enumerate(("", "n/a", 2**64 - 4096, 33 * GIB)):
        use(machine, index, 1, value)
    document = machine.snapshot()
    assert column(document, "state") == ["unknown"] * 4 + ["free"]
    assert [memory["used"] for memory in column(document, "memory")] == [None] * 4 + [0]
    assert codes(document) == ["neuron.no-metrics"] * 4


@pytest.mark.slow
def test_a_device_that_hangs_costs_only_itself(machine):
    counter = build(machine, 2).root / f"{SYSFS[1:]}/neuron0/stats/hardware/mem_ecc_uncorrected"
    counter.unlink()
    os.mkfifo(counter)
    document = machine.snapshot(timeout=2, **{RANGE: "2-3"})
    assert (column(document, "state"), codes(document)) == (["unavailable", "free"], ["neuron.timeout"])
    assert column(document, "torch_device") == [None, "xla:0"]


def test_an_unhealthy_or_lost_device_is_reported(machine):
    build(machine, 3).write(f"{SYSFS}/neuron1/stats/hardware/sram_ecc_uncorrected", "2\n")
    shutil.rmtree(machine.root / f"{SYSFS[1:]}/neuron2")
    (machine.root / "dev/neuron2").unlink()
    findings = [(f["code"], f["device"]) for f in machine.snapshot()["findings"]]
    assert findings == [("neuron.device-lost", None), ("neuron.ecc-errors", "neuron:1")]


def test_only_a_neuron_device_on_the_bus_needs_a_driver(machine):
    machine.pci("0000:00:05.0", "0x1d0f", "0xec20", "0x020000")
    assert codes(machine.snapshot()) == []
    on_bus(machine, 0)
    assert codes(machine.snapshot()) == ["neuron.driver-not-loaded"]


def test_a_container_lists_only_the_devices_that_it_was_given(machine):
    assert codes(build(machine, 4, nodes=()).snapshot()) == ["neuron.no-device-node"]
    machine.write("/dev/neuron2")
    document = machine.snapshot()
    assert (column(document, "id"), column(document, "torch_device")) == (["neuron:2"], ["xla:0"])
    assert codes(document) == []


def test_a_node_without_permission_is_named(machine):
    (build(machine, 2).root / "dev/neuron0").chmod(0o400)
    document = unprivileged_snapshot(machine)
    assert (column(document, "state"), codes(document)) == (
        ["unavailable", "free"],
        ["neuron.device-no-permission"],
    )


def test_torch_names_follow_the_launch_range_and_the_grouping(machine, start_kernel):
    build(machine, 3, "Trainium2", 8)
    kernel = start_kernel(NEURON_LOGICAL_NC_CONFIG="1", **{RANGE: "5-23"})
    kernel.run("%accel pin 2")
    assert "neuron:0 as xla:0, neuron:1 as xla:3" in kernel.run("%accel pin 1,0").text
    assert kernel.variable(RANGE) == "5-15"
    kernel.run(f"nodes = [open('{machine.root}/dev/neuron' + n) for n in '01']")
    assert column(kernel.snapshot(), "torch_device") == ["xla:0", "xla:3", None]


def test_a_runtime_that_chose_its_own_cores_is_found_by_its_nodes(machine, start_kernel):
    build(machine, 3)
    kernel = start_kernel(NEURON_RT_NUM_CORES="2")
    assert column(kernel.snapshot(), "visible") == [None] * 3
    kernel.run(f"node = open('{machine.root}/dev/neuron1')")
    assert column(kernel.snapshot(), "visible") == [False, True, False]
    assert "keeps neuron:1" in kernel.refusal("%accel pin 0")


@pytest.mark.skipif(not CAPTURES.exists(), reason="no captured neuron-ls output beside the checkout")
@pytest.mark.parametrize(
    ("capture", "count", "name", "cores"),
    [("trn1.2xlarge", 1, "Trainium1", 2), ("trn2-devices-0-and-15", 16, "Trainium2", 8)],
)
def test_capacities_and_core_ids_agree_with_captured_neuron_ls(machine, capture, count, name, cores):
    expected = json.loads((CAPTURES / f"neuron/neuron-ls-{capture}.json").read_text())[-1]
    ids = expected["neuroncore_ids"]
    document = build(machine, count, name, cores).snapshot(**{RANGE: f"{ids[0]}-{ids[-1]}"})
    (device,) = (device for device in document["devices"] if device["visible"])
    assert (device["index"], device["memory"]["total"]) == (
        expected["neuron_device"],
        expected["memory_size"],
    )
