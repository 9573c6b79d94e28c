"""Puts a node's reports and its engine's placement together, into what the kernel is sent."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from accel_widget.cluster.node.mismatches import Mismatches
from accel_widget.cluster.node.placement import Placement, named_by_work
from accel_widget.cluster.reading import DeviceUse, NodeReading
from accel_widget.gauge import gauge_parts
from accel_widget.model import Device, Finding, Snapshot, changed
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors.readings import DeviceReading


def describe_node(probes: ProbeResults, placement: Placement, mismatches: Mismatches) -> NodeReading:
    """No worker's mask is looked at for findings, since an engine blanks that of one with no device."""
    readings = [
        changed(reading, device=_placed(reading.device, placement))
        for report in probes.reports
        for reading in report.readings
    ]
    found, reserved = mismatches.find(readings, placement, probes.time)
    hardware = [_for_a_node(finding) for report in probes.reports for finding in report.findings]
    devices = tuple(reading.device for reading in readings)
    findings = (*hardware, *found, *placement.findings)
    identities = _identities(readings)
    return NodeReading(
        Snapshot(probes.host.name, probes.time, False, probes.host.memory, devices, findings),
        {r.device.id: _use(r, identities[r.device.id], placement, probes.time) for r in readings},
        tuple(version for report in probes.reports for version in report.versions),
        reserved,
    )


def _placed(device: Device, placement: Placement) -> Device:
    holders = device.holders and tuple(named_by_work(h, placement.workers) for h in device.holders)
    return changed(device, allocated=placement.allocated.get(device.id), holders=holders)


def _identities(readings: Sequence[DeviceReading]) -> dict[str, str]:
    """By device id. A container numbers its devices from 0, so the id is the last resort."""
    found = {}
    for reading in readings:
        device = reading.device
        usual = f"{device.uuid or device.pci or device.id} {device.id.partition('.')[2]}"
        found[device.id] = reading.extra.get("identity") or usual
    counts = Counter(found.values())
    return {
        id_: identity if counts[identity] == 1 else f"{identity} {id_}" for id_, identity in found.items()
    }


def _use(reading: DeviceReading, identity: str, placement: Placement, now: float) -> DeviceUse:
    device = reading.device
    workers = placement.assigned.get(device.id)
    names = None if workers is None else tuple(dict.fromkeys(worker.name for worker in workers))
    is_unused = device.state == "free" and device.holders == ()
    shares = () if reading.split or is_unused else gauge_parts(reading, None, now)
    return DeviceUse(names, shares, reading.split, identity)


def _for_a_node(finding: Finding) -> Finding:
    """A package must be installed on the node, and not beside the notebook."""
    actions = [
        terminal(shlex.join(["pip", *action.words])) if action.kind == "pip" else action
        for action in finding.advice.actions
    ]
    return replace(finding, advice=Advice(finding.advice.sentence, *actions))
