"""A cluster's view, under its live cards and its static tables. js/link/frame.ts mirrors it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from accel_widget.cluster.engine import MOST_NODES, ClusterState, NodeState
from accel_widget.cluster.reading import ASSIGNED_IDLE, UNASSIGNED_USE, DeviceUse, NodeReading
from accel_widget.model import Device, Finding
from accel_widget.text.reply import Block, Paragraph, heading, paragraph
from accel_widget.views.info import device_row, device_table, now, state_cell
from accel_widget.views.machine import (
    CardFace,
    FindingView,
    device_metrics,
    finding_view,
    gauge_of,
    short_name,
    used_of,
)
from accel_widget.wording import count_cards

# The first four are always in the summary, and the rest where there are any.
TALLIES = ("devices", "free", "faulty", "assigned but idle", "in use but not assigned", "unknown", "not read")
_MISMATCHES = {
    ASSIGNED_IDLE: ("assigned but idle", "assigned, idle"),
    UNASSIGNED_USE: ("in use but not assigned", "not assigned"),
}


class RemoteCard(CardFace):
    """Its `state` can also be "assigned", "assigned, idle" or "not assigned", and its `note` says to whom."""

    metrics: tuple[str, ...]


class NodeView(TypedDict):
    id: str
    name: str
    address: str
    summary: str
    # Why it has no cards.
    reason: str | None
    # 2 for a fault, 1 for a mismatch or another warning, else 0.
    trouble: int
    # Its cards are from before a pause.
    late: bool
    # How many devices are in each of TALLIES. Those with none are left out.
    tallies: Mapping[str, int]
    cards: Sequence[RemoteCard]
    findings: list[FindingView]


class ClusterView(TypedDict):
    summary: str
    simulated: bool
    # Why there are no nodes.
    problem: list[Paragraph]
    tallies: Mapping[str, int]
    # Those in trouble first.
    nodes: Sequence[NodeView]
    # What is said of the nodes past the limit.
    more: str | None


# What tells a device from any other in the cluster: its machine's ids, and its identity there.
_DeviceKey = tuple[tuple[str, ...], str]


class _Counted(NamedTuple):
    view: NodeView
    # The tallies that each of its devices is in.
    devices: Mapping[_DeviceKey, Sequence[str]]


def build_cluster_view(cluster: ClusterState) -> ClusterView:
    counted = sorted((_node(state, cluster.engine) for state in cluster.nodes), key=lambda n: _rank(n.view))
    tallies: Counter[str] = Counter()
    seen: set[_DeviceKey] = set()
    for view, devices in counted:
        tallies.update(view["tallies"])
        for key in devices.keys() & seen:  # Two of Ray's nodes on one machine.
            tallies.subtract(devices[key])
        seen.update(devices)
    count = len(counted)
    unread = sum(state.reading is None for state in cluster.nodes)
    nodes = f"{count} node{'' if count == 1 else 's'}{f', {unread} not read' if unread else ''}"
    more = count - MOST_NODES
    if cluster.is_closed:
        summary = f"{cluster.engine} · closed"
    elif cluster.problem:
        summary = cluster.engine
    else:
        summary = f"{cluster.engine} · {nodes}"
    problem = cluster.problem
    if not problem and not count:
        problem = ("The cluster has no workers yet.",)
    return ClusterView(
        summary=summary,
        simulated=cluster.simulated,
        problem=list(map(paragraph, problem)),
        tallies={name: max(tallies[name], 0) for name in TALLIES if tallies[name] > 0 or name in TALLIES[:4]},
        nodes=[node.view for node in counted[:MOST_NODES]],
        more=f"{more} more are counted above. For them all, use --json." if more > 0 else None,
    )


def why_not_read(state: NodeState, engine: str) -> str | None:
    if state.reason is None:
        return None
    figures = f" {engine} lists {state.node.figures}." if state.node.figures else ""
    return f"Not read. {state.reason}{figures}"


def _rank(node: NodeView) -> tuple[object, ...]:
    address = re.sub(r"\d+", lambda number: number[0].zfill(5), node["address"])
    return -node["trouble"], not node["cards"], not node["tallies"], address, node["id"]


def _node(state: NodeState, engine: str) -> _Counted:
    node, reading = state.node, state.reading
    devices = 0 if node.state == "dead" else node.devices
    view = NodeView(
        id=node.id,
        name=node.name or node.address,
        address=node.address,
        summary="",
        reason=why_not_read(state, engine),
        trouble=2 if state.has_failed else 0,
        late=state.is_starting,
        tallies={"devices": devices, "not read": devices} if devices else {},
        cards=(),
        findings=[],
    )
    return _with_reading(view, reading, engine) if reading else _Counted(view, {})


def _with_reading(view: NodeView, reading: NodeReading, engine: str) -> _Counted:
    snapshot = reading.snapshot
    by_id = {device.id: device for device in snapshot.devices}
    about: dict[str | None, list[Finding]] = {}
    for finding in snapshot.findings:
        about.setdefault(finding.device, []).append(finding)
    cards, devices = [], {}
    for device in snapshot.devices:
        use = reading.uses[device.id]
        findings = [*about.get(device.id, ()), *about.get(device.parent or "", ())] if about else []
        cards.append(_card(device, use, by_id.get(device.parent or ""), findings, engine))
        if not use.split and device.allocated is not False:
            devices[reading.machine_ids, use.identity] = _tallies_of(device, use, findings)
    tallies = Counter(name for names in devices.values() for name in names)
    reserved_of_free = min(reading.reserved, tallies["free"])
    tallies["free"] -= reserved_of_free
    tallies["unknown"] -= reading.reserved - reserved_of_free
    tallies["assigned but idle"] += reading.reserved
    severities = {finding.severity for finding in snapshot.findings}
    facts = [*(count_cards(snapshot.devices) or ["No accelerator"]), *reading.versions]
    view["name"] = snapshot.host
    view["summary"] = " · ".join([*facts, f"RAM {used_of(snapshot.host_memory)}"])
    view["trouble"] = 2 if tallies["faulty"] or "error" in severities else int("warning" in severities)
    view["tallies"] = {name: tallies[name] for name in TALLIES if tallies[name] > 0}
    view["cards"], view["findings"] = cards, list(map(finding_view, snapshot.findings))
    return _Counted(view, devices)


def _tallies_of(device: Device, use: DeviceUse, findings: Sequence[Finding]) -> list[str]:
    """Whatever the driver says, a device is free only if the engine is known to have it to hand out."""
    names = ["devices", *(_MISMATCHES[f.code][0] for f in findings if f.code in _MISMATCHES)]
    if device.state == "unavailable" or any(finding.severity == "error" for finding in findings):
        names.append("faulty")
    elif device.state == "unknown":
        names.append("unknown")
    elif device.state == "free" and not use.assigned_to:
        is_known = device.allocated and use.assigned_to is not None
        names.append("free" if is_known else "unknown")
    return names


def _card(
    device: Device, use: DeviceUse, parent: Device | None, findings: Sequence[Finding], engine: str
) -> RemoteCard:
    state = "assigned" if device.state == "free" and use.assigned_to else device.state
    mismatch = next((_MISMATCHES[f.code][1] for f in findings if f.code in _MISMATCHES), None)
    return RemoteCard(
        id=device.id,
        name=short_name(device, parent),
        state="split" if use.split else mismatch or state,
        gauge=gauge_of(device.memory),
        # A slice has no sensors of its own.
        metrics=() if parent else device_metrics(device),
        shares=tuple(use.shares),
        note=_note(device, use, engine),
        outside=device.allocated is False and not use.split,
    )


def _note(device: Device, use: DeviceUse, engine: str) -> str:
    if use.split:
        return "Split into slices"
    if device.allocated is False:
        return f"Not given to {engine}"
    return "Assignment unknown" if use.assigned_to is None else ", ".join(use.assigned_to)


# The snapshot is saved in the notebook. Once it has this many rows, each further node gets one line.
_MOST_ROWS = 64


def cluster_info(view: ClusterView, *, is_dated_above: bool = False) -> list[Block]:
    facts = _facts(view) if is_dated_above else f"{_facts(view)} · {now()}"
    blocks: list[Block] = [heading(_title(view), facts)]
    for node, has_table in _with_room(view):
        about = heading(_name(node), _about(node, has_table))
        if has_table:
            rows = [
                device_row(card, card["metrics"], state_cell(card["state"]), card["note"])
                for card in node["cards"]
            ]
            blocks += ["", about, device_table(rows, "Assigned to")]
            blocks += [finding["paragraph"] for finding in node["findings"]]
        else:
            blocks.append(about)
    blocks += view["problem"]
    if view["more"]:
        blocks.append(view["more"])
    return blocks


def _with_room(view: ClusterView) -> Iterator[tuple[NodeView, bool]]:
    rows = 0
    for node in view["nodes"]:
        yield node, rows < _MOST_ROWS
        rows += len(node["cards"])


def _title(view: ClusterView) -> str:
    return "Simulated cluster" if view["simulated"] else "Cluster"


def _counts(of: ClusterView | NodeView) -> str:
    return ", ".join(
        f"{count} {'device' if (name, count) == ('devices', 1) else name}"
        for name, count in of["tallies"].items()
    )


def _facts(view: ClusterView) -> str:
    return f"{view['summary']} · {_counts(view)}"


def _name(node: NodeView) -> str:
    return node["name"] if node["name"] == node["address"] else f"{node['name']} ({node['address']})"


def _about(node: NodeView, has_table: bool) -> str:
    if node["reason"] or has_table:
        return node["reason"] or node["summary"]
    fault = next((f["message"] for f in node["findings"] if f["severity"] == "error"), None)
    return " · ".join(filter(None, (node["summary"], _counts(node), fault)))
