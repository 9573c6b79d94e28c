"""Which device is whose, and when that disagrees with the driver."""

import pytest

from accel_widget.cluster.engine import ClusterState, Node, NodeState
from accel_widget.cluster.node.describe import QUIET, Mismatches, describe_node
from accel_widget.cluster.node.placement import dask_placement, ray_placement
from accel_widget.model import Holder, Memory, changed
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.system.host_description import Host
from accel_widget.vendors.simulation import idle, report
from accel_widget.views.cluster import build_cluster_view

from rig import GIB

IDLE, UNASSIGNED = "cluster.assigned-idle", "cluster.unassigned-use"
# No process has a PID this high.
WORKER, STRANGER = 5_000_000, 5_000_009


def gpus(count=4, models="H100", **busy):
    """As in gpu2=(load, holder)."""
    devices = []
    for index in range(count):
        name = models if isinstance(models, str) else models[index]
        gpu = idle(f"nvidia:{index}", 80 * GIB, 0, name=name, uuid=f"GPU-{index}", pci=f"0000:0{index}:00.0")
        if use := busy.get(f"gpu{index}"):
            gpu = changed(gpu, state="busy", utilization=use[0], holders=(use[1],))
        devices.append(gpu)
    return report(devices)


def held_by(pid, load=90):
    return load, Holder(pid, "python")


def actor(*slots, is_running=True, share=1):
    slots = {"GPU": [(slot, share) for slot in slots]}
    return {"pid": WORKER, "actor": "Trainer", "is_running": is_running, "slots": slots}


def ray(machine, workers, taken, mask=None, total=None):
    total = total or len(mask or machine.ids)
    request = {"workers": workers, "totals": {"GPU": total}, "taken": {"GPU": taken}, "masks": {"GPU": mask}}
    return ray_placement([machine], request | {"variables": {}}, {"CUDA_VISIBLE_DEVICES": ""})


def dask(machine, *masks, has_all_workers=True):
    workers = [
        {"pid": WORKER + n, "name": str(n), "work": [], "is_running": False, "variables": variables}
        for n, mask in enumerate(masks)
        for variables in [{} if mask is None else {"CUDA_VISIBLE_DEVICES": mask}]
    ]
    return dask_placement([machine], {"workers": workers, "has_all_workers": has_all_workers})


def found(machine, placement, mismatches=None, now=0):
    return {f.device: f.code for f in (mismatches or Mismatches()).find(machine.readings, placement, now)[0]}


@pytest.mark.parametrize("mask", [["3", "1"], ["GPU-3", "GPU-1"]])
def test_a_slot_is_a_place_in_the_nodes_mask_and_other_devices_are_not_rays(mask):
    machine = gpus(gpu0=held_by(STRANGER), gpu1=held_by(STRANGER))
    assert found(machine, ray(machine, [actor(0)], 1, mask)) == {"nvidia:3": IDLE, "nvidia:1": UNASSIGNED}


def test_a_node_that_offers_fewer_devices_than_it_has_offers_the_first():
    assert list(ray(gpus(), [], 0, total=2).allocated.values()) == [True, True, False, False]


def test_a_node_that_offers_more_devices_than_it_has_says_so():
    (finding,) = ray(gpus(2), [], 0, total=4).findings
    assert finding.code == "cluster.no-such-device"
    assert "4 GPU on this node, but it hands out numbers that match no device: 2, 3." in finding.message
    assert ray(gpus(2), [], 0).findings == ()


def test_numbers_that_may_mean_other_devices_give_no_mismatch():
    machine = gpus(2, models=("T4", "H100"), gpu1=held_by(WORKER))
    placement = ray(machine, [actor(0)], 1)
    assert (found(machine, placement), placement.assigned) == ({}, {})
    assert [finding.code for finding in placement.findings] == ["cluster.assignments-unknown"]


@pytest.mark.parametrize(
    ("taken", "expected"),
    [
        (0, {"nvidia:0": UNASSIGNED}),
        (0.5, {}),
        (1, {}),
        (2, {None: IDLE}),
        (3, {"nvidia:1": IDLE, "nvidia:2": IDLE}),
    ],
)
def test_without_the_list_of_workers_only_what_the_count_proves_is_said(taken, expected):
    machine = gpus(3, gpu0=held_by(WORKER))
    assert found(machine, ray(machine, None, taken)) == expected


def test_a_lost_gpu_leaves_only_the_numbers_after_it_in_doubt():
    machine = gpus(4, gpu3=held_by(WORKER))
    lost = changed(machine.readings[1], extra={"access": "lost"})
    lost = changed(lost, device=changed(lost.device, state="unavailable"))
    machine = changed(machine, readings=(machine.readings[0], lost, *machine.readings[2:]))
    placement = ray(machine, [actor(0, 3)], 2)
    assert (list(placement.assigned), found(machine, placement)) == (["nvidia:0"], {"nvidia:0": IDLE})


def test_a_task_that_has_just_ended_is_no_reservation():
    machine, mismatches = gpus(), Mismatches()
    turns = [found(machine, ray(machine, [], taken), mismatches) for taken in (0, 1, 0, 1, 1)]
    assert turns == [{}, {}, {}, {}, {None: IDLE}]


def test_devices_that_ray_was_not_told_of_say_so():
    request = {"workers": [], "totals": {}, "taken": {}, "masks": {}}
    placement = ray_placement([gpus()], request, {})
    assert [finding.code for finding in placement.findings] == ["cluster.not-offered"]
    assert tallies(gpus(), placement) == {}


def tallies(machine, placement):
    probes = ProbeResults(0, Host("box", "CPU", 8, Memory()), (machine,))
    state = NodeState(Node("n", "10.0.0.1", "working"), describe_node(probes, placement, Mismatches()))
    counts = build_cluster_view(ClusterState(placement.engine, (state,)))["tallies"]
    return {name: count for name, count in counts.items() if count}


def test_only_devices_that_a_worker_can_see_are_counted():
    machine = gpus(3)
    assert tallies(machine, dask(machine, "1", "1")) == {"devices": 1, "assigned but idle": 1}
    assert tallies(machine, dask(machine, "")) == {}
    assert tallies(machine, dask(machine, "1", None)) == {"devices": 3, "free": 2, "assigned but idle": 1}
    assert tallies(machine, ray(machine, [], 0, ["1"])) == {"devices": 1, "free": 1}


def test_a_device_that_may_be_hidden_or_assigned_is_not_counted_as_free():
    machine, mixed = gpus(3), gpus(2, models=("T4", "H100"))
    partly_heard = dask(machine, "1", has_all_workers=False)
    assert tallies(machine, partly_heard) == {"devices": 3, "assigned but idle": 1, "unknown": 2}
    assert tallies(machine, ray(machine, None, 0.5)) == {"devices": 3, "unknown": 3}
    assert tallies(machine, ray(machine, None, 1)) == {"devices": 3, "assigned but idle": 1, "unknown": 2}
    assert tallies(mixed, ray(mixed, [], 0, ["1"])) == {"devices": 2, "unknown": 2}
    assert tallies(mixed, ray(mixed, [], 0)) == {"devices": 2, "free": 2}


@pytest.mark.parametrize(
    ("loads", "is_running", "is_idle"),
    [
        ({0: 0}, False, True),
        ({0: 0}, True, False),
        ({0: 0}, None, False),
        ({0: 0, QUIET: 0}, True, True),
        ({0: 0, 10: 70, QUIET: 0}, False, False),
        ({0: 70, QUIET: 0}, True, True),
        ({0: None, QUIET: None}, False, False),
        ({0: 1}, False, False),
    ],
)
def test_a_held_device_is_idle_only_with_evidence(loads, is_running, is_idle):
    mismatches = Mismatches()
    for now, load in loads.items():
        machine = gpus(1, gpu0=held_by(WORKER, load))
        last = found(machine, ray(machine, [actor(0, is_running=is_running)], 1), mismatches, now)
    assert last == ({"nvidia:0": IDLE} if is_idle else {})


def test_a_dask_worker_owns_the_first_device_of_its_mask():
    machine = gpus(3, gpu1=held_by(WORKER + 1), gpu2=held_by(STRANGER))
    assert found(machine, dask(machine, "0,1,2", "1,2,0")) == {"nvidia:0": IDLE, "nvidia:2": UNASSIGNED}


@pytest.mark.parametrize("mask", [None, "0,1"])
def test_a_dask_worker_may_use_any_other_device_in_its_sight(mask):
    machine = gpus(2, gpu0=held_by(WORKER), gpu1=held_by(WORKER))
    assert found(machine, dask(machine, mask)) == {}


def test_a_holder_that_may_be_a_dask_worker_is_not_called_a_stranger():
    nameless, named = gpus(1, gpu0=(90, Holder(7))), gpus(1, gpu0=held_by(STRANGER))
    assert found(nameless, dask(nameless, None)) == {}
    assert found(named, dask(named, None, has_all_workers=False)) == {}


def test_a_stranger_on_a_device_that_no_dask_worker_sees_is_no_mismatch():
    machine = gpus(2, gpu0=held_by(WORKER), gpu1=held_by(STRANGER))
    assert found(machine, dask(machine, "0")) == {}
