"""Gives a machine once, where several of Dask's containers see its devices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from accel_widget.cluster.engine import Answer, NodeState
from accel_widget.cluster.reading import DeviceUse, NodeReading, decode_reading, identity
from accel_widget.model import Device, Finding, changed, printable


def reading_of(answer: Answer) -> NodeReading:
    reading = _merged({printable(name): decode_reading(text) for name, text in answer.readings.items()})
    if not answer.silent:
        return reading
    message = f"These workers did not answer, so their devices may be missing: {', '.join(answer.silent)}."
    fix = "A task that holds Python's lock for long can do that. They are asked again by themselves."
    findings = (
        *reading.snapshot.findings,
        Finding("cluster.worker-silent", "warning", printable(message), fix),
    )
    return reading._replace(snapshot=changed(reading.snapshot, findings=findings))


def without_repeats(nodes: Iterable[NodeState]) -> list[NodeState]:
    """Pods of one machine have addresses of their own. Those that share a device become the first of them."""
    groups: list[dict[str, NodeState]] = []
    group_of: dict[tuple[str, str], dict[str, NodeState]] = {}
    for state in nodes:
        reading = state.reading
        keys = [(reading.machine, identity(d)) for d in reading.snapshot.devices] if reading else []
        group = next((group_of[key] for key in keys if key in group_of), {})
        if not group:
            groups.append(group)
        group[state.node.address] = state
        group_of |= dict.fromkeys(keys, group)
    return [_as_one(group) for group in groups]


def _as_one(group: Mapping[str, NodeState]) -> NodeState:
    first, *others = group.values()
    if not others:
        return first
    return first._replace(reading=_merged({name: s.reading for name, s in group.items() if s.reading}))


def _merged(readings: Mapping[str, NodeReading]) -> NodeReading:
    """Each device as it is seen where most is known of it. The keys name the containers."""
    first, *others = readings.values()
    if not others:
        return first
    best: dict[str, tuple[str, Device]] = {}
    for name, reading in readings.items():
        for device in reading.snapshot.devices:
            so_far = best.get(identity(device))
            if not so_far or _knowledge(reading, device) > _knowledge(readings[so_far[0]], so_far[1]):
                best[identity(device)] = name, device
    devices: list[Device] = []
    uses: dict[str, DeviceUse] = {}
    findings = [f for reading in readings.values() for f in reading.snapshot.findings if f.device is None]
    for name, device in best.values():
        # Each container numbers its own devices from 0.
        id_ = f"{device.id}@{name}" if device.id in uses else device.id
        devices.append(changed(device, id=id_))
        uses[id_] = readings[name].uses[device.id]
        findings += _about(device, readings[name].snapshot.findings, id_)
    snapshot = changed(first.snapshot, devices=tuple(devices), findings=tuple(dict.fromkeys(findings)))
    versions = dict.fromkeys(version for reading in readings.values() for version in reading.versions)
    return first._replace(snapshot=snapshot, uses=uses, versions=tuple(versions))


def _knowledge(reading: NodeReading, device: Device) -> tuple[bool, int, bool]:
    named = sum(holder.name is not None for holder in device.holders or ())
    return bool(reading.uses[device.id].assigned_to), named, device.state != "unavailable"


def _about(device: Device, findings: Sequence[Finding], new_id: str) -> list[Finding]:
    return [replace(finding, device=new_id) for finding in findings if finding.device == device.id]
