"""Each device of a machine counts once, whichever containers see it and however they number it."""

from dataclasses import replace
from itertools import permutations

import pytest

from accel_widget.cluster.engine import Answer, ClusterState, Node, NodeState
from accel_widget.cluster.node.describe import Mismatches, describe_node
from accel_widget.cluster.node.placement import Placement
from accel_widget.cluster.nodes import reading_of, without_repeats
from accel_widget.cluster.reading import encode_reading
from accel_widget.model import Finding, Memory
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.system.host_description import Host
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import idle
from accel_widget.views.cluster import build_cluster_view

from rig import GIB


def device(id_, bus):
    return DeviceReading(idle(id_, GIB, 0, model="X", pci=f"0000:{bus}:00.0"))


def container(*readings, findings=(), machine="boot-1", allocated=True):
    report = DriverReport(readings[0].device.vendor, readings, findings)
    probes = ProbeResults(0, Host("host", "CPU", 8, Memory()), (report,))
    placement = Placement("Dask", {}, dict.fromkeys(report.ids, ()), dict.fromkeys(report.ids, allocated))
    reading = describe_node(probes, placement, Mismatches())
    return encode_reading(reading._replace(machine_ids=(machine,)))


def view_of(*addresses):
    """Each address has its containers, by a worker's name."""
    states = [
        NodeState(Node(str(n), f"10.0.0.{n}", "working"), reading_of(Answer(containers)))
        for n, containers in enumerate(addresses)
    ]
    return build_cluster_view(ClusterState("Dask", tuple(without_repeats(states))))


def ids(node):
    return [card["id"] for card in node["cards"]]


@pytest.mark.parametrize("order", list(permutations(["first", "second", "both"])), ids=" ".join)
def test_a_pod_that_sees_the_devices_of_two_others_makes_one_node_of_all(order):
    pods = {
        "first": container(device("nvidia:0", 10)),
        "second": container(device("nvidia:0", 20)),
        "both": container(device("nvidia:0", 10), device("nvidia:1", 20)),
    }
    (node,) = view_of(*({name: pods[name]} for name in order))["nodes"]
    assert (len(set(ids(node))), node["tallies"]) == (2, {"devices": 2, "free": 2})


@pytest.mark.parametrize("order", list(permutations(["a job", "all"])), ids=", ".join)
def test_the_container_that_sees_most_keeps_its_ids_whichever_is_listed_first(order):
    found = {
        "a job": container(device("nvidia:0", 30)),
        "all": container(device("nvidia:0", 10), device("nvidia:1", 20)),
    }
    (node,) = view_of({name: found[name] for name in order})["nodes"]
    assert ids(node) == ["nvidia:0", "nvidia:1", "nvidia:0@a job"]


@pytest.mark.parametrize("order", list(permutations(["a sandbox", "host"])), ids=", ".join)
def test_a_sandbox_with_a_machine_id_of_its_own_does_not_part_a_host_from_its_pods(order):
    found = {
        "a sandbox": container(device("nvidia:0", 30), machine="made up"),
        "host": container(device("nvidia:0", 10)),
    }
    view = view_of({name: found[name] for name in order}, {"pod": container(device("nvidia:0", 10))})
    assert (len(view["nodes"]), view["tallies"]["devices"]) == (1, 2)


def test_like_devices_of_two_machines_stay_apart():
    view = view_of(*({"a": container(device("nvidia:0", 10), machine=boot)} for boot in ("boot-1", "boot-2")))
    assert (len(view["nodes"]), view["tallies"]["devices"]) == (2, 2)


def test_a_device_that_is_named_after_its_workers_address_is_still_the_same_device():
    jobs = {f"tcp://10.0.0.0:{bus}": container(device("nvidia:0", bus)) for bus in (10, 20)}
    view = view_of(jobs, {"all": container(device("nvidia:0", 10), device("nvidia:1", 20))})
    assert view["tallies"]["devices"] == 2


def test_a_slice_keeps_its_own_card_and_findings():
    fault = Finding("nvidia.ecc-errors", "error", "nvidia:0 has ECC errors.", "Reset it.", device="nvidia:0")
    whole = container(device("nvidia:0", 10), findings=(fault,))
    split = container(replace(device("nvidia:0", 20), split=True), device("nvidia:0.1", 20))
    large = container(device("nvidia:0", 10), device("nvidia:1", 30), findings=(fault,))
    (node,) = view_of({"a": large, "b": split})["nodes"]
    assert ids(node) == ["nvidia:0", "nvidia:1", "nvidia:0@b", "nvidia:0.1@b"]
    assert node["tallies"] == {"devices": 3, "free": 2, "faulty": 1}
    (node,) = view_of({"b": split, "a\\1": whole})["nodes"]
    assert [finding["message"] for finding in node["findings"]] == ["nvidia:0@a\\1 has ECC errors."]


def test_partitions_are_counted_by_the_card_that_they_are_on():
    (node,) = view_of(
        {
            "a": container(device("amd:0.0", 10)),
            "b": container(device("amd:0.0", 20)),
            "c": container(device("amd:0.1", 20)),
        }
    )["nodes"]
    assert (ids(node), node["summary"][:5]) == (["amd:0.0", "amd:0.0@b", "amd:0.1@b"], "2 × X")


def test_devices_that_a_driver_gives_one_address_stay_apart():
    both = container(device("nvidia:0", 10), device("nvidia:1", 10))
    (node,) = view_of({"a": both, "b": both})["nodes"]
    assert (ids(node), node["tallies"]["devices"]) == (["nvidia:0", "nvidia:1"], 2)


def test_a_card_that_is_listed_only_by_its_partitions_keeps_its_finding():
    fault = Finding("amd.card-lost", "error", "amd:0 does not answer.", "Reset it.", device="amd:0")
    lost = container(device("amd:0.0", 20), device("amd:0.1", 20), findings=(fault,))
    sound = container(device("amd:0.0", 10), device("amd:0.1", 10))
    (node,) = view_of({"a": sound, "b": lost})["nodes"]
    assert [(f["device"], f["message"]) for f in node["findings"]] == [
        ("amd:0@b", "amd:0@b does not answer.")
    ]
    assert node["tallies"] == {"devices": 4, "free": 2, "faulty": 2}


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_device_counts_if_the_workers_of_any_container_can_use_it(order):
    gpu = device("nvidia:0", 10)
    containers = dict(zip(order, (container(gpu, allocated=False), container(gpu)), strict=True))
    assert view_of(containers)["nodes"][0]["tallies"] == {"devices": 1, "free": 1}
