"""Gives a machine once, where several of Dask's containers see its devices."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from accel_widget.cluster.engine import Answer, NodeState
from accel_widget.cluster.reading import DeviceUse, NodeReading, decode_reading
from accel_widget.model import Device, Finding, changed
from accel_widget.text.outside import printable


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
    states = list(nodes)
    # As positions in `states`: the first node to see each device, and the first of each node's group.
    first_to_see: dict[tuple[str, str], int] = {}
    first_in_group = list(range(len(states)))
    for position, state in enumerate(states):
        keys = _device_keys(state.reading) if state.reading else []
        # A pod that sees the whole machine joins pods that share nothing with each other.
        related = {first_in_group[first_to_see.setdefault(key, position)] for key in keys} | {position}
        if len(related) > 1:
            first_in_group = [min(related) if first in related else first for first in first_in_group]
    groups: dict[int, dict[str, NodeState]] = {}
    for first, state in zip(first_in_group, states, strict=True):
        groups.setdefault(first, {})[state.node.address] = state
    return [_as_one(group) for group in groups.values()]


def _device_keys(reading: NodeReading) -> list[tuple[str, str]]:
    return [(machine, use.identity) for machine in reading.machine_ids for use in reading.uses.values()]


def _as_one(group: Mapping[str, NodeState]) -> NodeState:
    first, *others = group.values()
    if not others:
        return first
    return first._replace(reading=_merged({name: s.reading for name, s in group.items() if s.reading}))


def _merged(readings: Mapping[str, NodeReading]) -> NodeReading:
    """Each device as it is seen where most is known of it. The keys name the containers."""
    # The one that sees most keeps its ids. Dask's own order is that of its workers' random ports.
    readings = dict(sorted(readings.items(), key=lambda item: (-len(item[1].uses), item[0])))
    first, *others = readings.values()
    if not others:
        return first
    best: dict[str, tuple[str, Device]] = {}
    for name, reading in readings.items():
        for device in reading.snapshot.devices:
            identity = reading.uses[device.id].identity
            so_far = best.get(identity)
            if not so_far or _knowledge(reading, device) > _knowledge(readings[so_far[0]], so_far[1]):
                best[identity] = name, device
    ids = _UniqueIds()
    devices: list[Device] = []
    uses: dict[str, DeviceUse] = {}
    findings = [f for reading in readings.values() for f in reading.snapshot.findings if f.device is None]
    for name, device in best.values():
        use = readings[name].uses[device.id]
        renamed = ids.rename(device, use, name)
        devices.append(renamed)
        uses[renamed.id] = use
        findings += _about(device.id, readings[name].snapshot.findings, renamed.id)
        if device.parent and renamed.parent:  # A card with partitions need not be listed itself.
            findings += _about(device.parent, readings[name].snapshot.findings, renamed.parent)
    snapshot = changed(first.snapshot, devices=tuple(devices), findings=tuple(dict.fromkeys(findings)))
    versions = dict.fromkeys(version for reading in readings.values() for version in reading.versions)
    machines = dict.fromkeys(machine for reading in readings.values() for machine in reading.machine_ids)
    return first._replace(snapshot=snapshot, uses=uses, versions=tuple(versions), machine_ids=tuple(machines))


def _knowledge(reading: NodeReading, device: Device) -> tuple[bool, int, int, bool]:
    named = sum(holder.name is not None for holder in device.holders or ())
    # A device is the engine's if the workers of any container can use it.
    allocated = (False, None, True).index(device.allocated)
    return bool(reading.uses[device.id].assigned_to), allocated, named, device.state != "unavailable"


def _about(old_id: str, findings: Sequence[Finding], new_id: str) -> list[Finding]:
    """A fix keeps the old id, since its commands are for that container."""

    def reworded(message: str) -> str:
        return re.sub(rf"{re.escape(old_id)}(?!\.?\d)", lambda _: new_id, message)

    return [replace(f, device=new_id, message=reworded(f.message)) for f in findings if f.device == old_id]


class _UniqueIds:
    """Each container numbers its own devices from 0. A second nvidia:0 gets @ and its container's name."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        # The ids of cards that are split, by PCI address. Their slices can come from several containers.
        self._cards: dict[str, str] = {}

    def rename(self, device: Device, use: DeviceUse, container: str) -> Device:
        if device.parent is None and not use.split:
            return changed(device, id=self._take(device.id, container))
        own_card = device.parent or device.id
        if (address := device.pci or own_card) not in self._cards:
            self._cards[address] = self._take(own_card, container)
        card = self._cards[address]
        if device.parent is None:
            return changed(device, id=card)
        whole, at, name = card.partition("@")
        number = device.id.partition("@")[0].partition(".")[2]
        return changed(device, id=self._take(f"{whole}.{number}{at}{name}", container), parent=card)

    def _take(self, id_: str, container: str) -> str:
        id_ = f"{id_}@{container}" if id_ in self._taken else id_
        self._taken.add(id_)
        return id_
