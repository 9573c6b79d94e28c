"""A simulated Ray cluster, made of the vendors' simulated machines. Its findings follow the real rules."""

from __future__ import annotations

import time
from dataclasses import replace

from accel_widget.cluster.engine import ClusterState, Node, NodeState
from accel_widget.cluster.node.describe import Mismatches, describe_node
from accel_widget.cluster.node.placement import Placement, Worker
from accel_widget.cluster.nodes import IDLE
from accel_widget.cluster.reading import NodeReading
from accel_widget.demo.machine import simulations
from accel_widget.model import Memory
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.system.host_description import Host
from accel_widget.wording import GIB

_RAM = Memory(960 * GIB, 212 * GIB, 748 * GIB)
# For each node: its host name, its simulated machine, and the work to which each device is assigned.
_NODES: tuple[tuple[str, str, dict[str, str]], ...] = (
    (
        "h100-a",
        "nvidia",
        {"nvidia:0": "actor Trainer", "nvidia:1": "task evaluate", "nvidia:2": "actor Embedder"},
    ),
    ("gaudi-a", "gaudi", {f"gaudi:{index}": "actor Rollout" for index in (0, 1, 3)}),
    ("mi300-a", "amd", {"amd:0": "actor Trainer", "amd:2": "task score", "amd:3.0": "actor Replica"}),
)


def simulated_reading(host: str, machine: str, work: dict[str, str], now: float) -> NodeReading:
    report = simulations()[machine](now)
    readings, assigned = [], {}
    workers: dict[int, Worker] = {}
    for reading in report.readings:
        device = reading.device
        # A simulated machine has a job of this notebook's, which no node has.
        holders = device.holders and tuple(
            replace(holder, pid=8100 + device.index, own=False) if holder.own else holder
            for holder in device.holders
        )
        readings.append(replace(reading, device=replace(device, holders=holders)))
        name = work.get(device.id)
        assigned[device.id] = (Worker(0, name, True),) if name else ()
        workers |= {holder.pid: Worker(holder.pid, name, True) for holder in holders or () if name}
    probes = ProbeResults(
        now, Host(host, "simulated", None, _RAM), (replace(report, readings=tuple(readings)),)
    )
    placement = Placement("Ray", workers, assigned, dict.fromkeys(assigned, True))
    found = describe_node(probes, placement, Mismatches())
    return found._replace(snapshot=replace(found.snapshot, simulated=True), machine_ids=(host,))


class DemoCluster:
    """It stands in for the cluster's watcher, as far as the widget needs one."""

    simulated = True
    interval = 1.0

    def latest(self) -> ClusterState:
        now = time.time()
        nodes = [
            NodeState(
                Node(host, f"10.0.0.{11 + position}", "working"), simulated_reading(host, machine, work, now)
            )
            for position, (host, machine, work) in enumerate(_NODES)
        ]
        idle = Node("h100-b", "10.0.0.14", "idle", "8 × H100, 0 assigned", 8, "h100-b")
        hung = Node("h100-c", "10.0.0.15", "working", "8 × H100, 8 assigned", 8, "h100-c")
        nodes += [NodeState(idle, None, IDLE), NodeState(hung, None, "It did not answer in 5 s.", True)]
        return ClusterState("Ray", tuple(nodes), simulated=True)

    read = latest

    def watch(self, viewer: object) -> None:
        pass

    def forget(self, viewer: object) -> None:
        pass
