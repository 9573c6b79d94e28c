"""Joins KFD's GPUs with their cards' figures. It needs no part of ROCm, and opens no device node."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from accel_widget import system
from accel_widget.model import Device, Finding, Memory
from accel_widget.system.ram import system_memory
from accel_widget.vendors.amd import amdgpu, checks, kfd, occupancy
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe, is_working

_MI300A = 0x74A0
_NVIDIA = "0x10de"


@dataclass(frozen=True)
class _Card:
    index: int
    folder: Path
    nodes: tuple[kfd.Node, ...]
    integrated: bool


class AmdReader:
    def __init__(self) -> None:
        self._names: dict[Path, str | None] = {}

    def read(self, probe: Probe) -> DriverReport:
        topology = kfd.topology()
        # ROCm passes over a GPU whose render node is missing, and numbers the rest.
        nodes = [node for node in topology.nodes if os.path.exists(node.render_node)]
        cards = _cards(nodes)
        beside_nvidia = bool(amdgpu.cards(_NVIDIA))
        findings = list(checks.missing_cards(topology, {_folder(node) for node in topology.nodes}))
        if nodes:
            barrier = checks.barrier(nodes, all(card.integrated for card in cards))
        else:
            barrier = checks.nothing_reachable(beside_nvidia) if topology.nodes or topology.denied else None
        users, readings = occupancy.Users(probe), []
        for card in cards:
            for node, reading in zip(card.nodes, self._read_card(card, users, probe, findings), strict=True):
                extra = {
                    "architecture": node.architecture,
                    "position": nodes.index(node),
                    "old": node.generation is not None and node.generation < 90000,
                    "misnumbered": bool(topology.unreadable),
                    "beside_nvidia": beside_nvidia,
                }
                device = replace(reading.device, state="unavailable") if barrier else reading.device
                readings.append(replace(reading, device=device, extra={**extra, **reading.extra}))
        version = system.text(system.path("/sys/module/amdgpu/version"))
        versions = (f"driver {version}",) if version and readings else ()
        return DriverReport("amd", tuple(readings), (*findings, *filter(None, [barrier])), versions)

    def _read_card(
        self, card: _Card, users: occupancy.Users, probe: Probe, findings: list[Finding]
    ) -> list[DeviceReading]:
        sensors = None
        if probe.enter(card.index):
            if card.folder not in self._names:
                self._names[card.folder] = amdgpu.name(card.folder)
            sensors = amdgpu.sensors(card.folder)
        probe.enter(None)
        devices = self._identities(card, _is_split(card, sensors))
        if sensors and not sensors.lost:
            return [_measured(*pair, card, sensors, users) for pair in zip(devices, card.nodes, strict=True)]
        # A card whose sensors hang is not known to be lost, and the supervisor gives its finding.
        lost = sensors is not None
        findings += [checks.card_lost(f"amd:{card.index}")] if lost else []
        return [DeviceReading(device, integrated=card.integrated, extra={"lost": lost}) for device in devices]

    def _identities(self, card: _Card, split: bool) -> list[Device]:
        whole, first = f"amd:{card.index}", card.nodes[0]
        clues = (first.architecture, f"1002:{first.product:04x}" if first.product else None)
        name = self._names.get(card.folder) or " ".join(filter(None, ("AMD GPU", *clues)))
        numbers = [node.function for node in card.nodes]
        if len(set(numbers)) < len(numbers):  # Ids must differ, even if the driver numbers no partition.
            numbers = list(range(len(numbers)))
        return [
            Device(
                f"{whole}.{number}" if split else whole,
                "amd",
                card.index,
                parent=whole if split else None,
                name=name,
                model=model_of(name),
                uuid=node.uuid,
                pci=card.folder.name,
                state="unavailable",
                exclusive=False,
            )
            for number, node in zip(numbers, card.nodes, strict=True)
        ]


def model_of(name: str) -> str:
    instinct = re.findall(r"\bMI\d+[A-Z]*\b", name)
    return instinct[-1] if instinct else name.removeprefix("AMD ")


def _folder(node: kfd.Node) -> Path:
    """A function that is a GPU in its own right is a virtual function, and any other a partition."""
    own = amdgpu.folder(f"{node.slot}.{node.function}")
    return own if amdgpu.is_gpu(own) else amdgpu.folder(f"{node.slot}.0")


def _cards(nodes: Sequence[kfd.Node]) -> list[_Card]:
    """In the order of their PCI addresses, as amd-smi has them."""
    by_folder: dict[Path, list[kfd.Node]] = {}
    for node in nodes:
        by_folder.setdefault(_folder(node), []).append(node)
    return [
        _Card(index, folder, tuple(by_folder[folder]), amdgpu.is_apu(folder))
        for index, folder in enumerate(sorted(by_folder, key=lambda folder: folder.name.zfill(16)))
    ]


def _is_split(card: _Card, sensors: amdgpu.Sensors | None) -> bool:
    if len(card.nodes) > 1 or not card.folder.name.endswith(f".{card.nodes[0].function}"):
        return True
    # A container that was given the first partition alone can tell only by asking the card.
    return sensors is not None and sensors.partitioned


def _measured(
    device: Device, node: kfd.Node, card: _Card, sensors: amdgpu.Sensors, users: occupancy.Users
) -> DeviceReading:
    computing = users.computing(node)
    memory = _memory(node, card, device.parent is not None, computing)
    desktop_level = None
    if card.integrated:
        desktop_level = occupancy.DESKTOP_LEVEL
    elif amdgpu.drives_a_display(card.folder):
        desktop_level = min(occupancy.DESKTOP_LEVEL, (memory.total or 0) // 2)
    rest = (memory.used or 0) - sum(filter(None, (computing or {}).values()))
    holders = users.holders(node, shared=memory.shared, graphics=rest > occupancy.IDLE_LEVEL)
    rest = min(rest, (memory.used or 0) - sum(holder.memory or 0 for holder in holders or ()))
    load = None if device.parent else sensors.utilization  # The card's load is no partition's.
    state = occupancy.state(computing, memory.used, desktop_level)
    if state == "free" and memory.shared and is_working(load):
        state = "unknown"  # No counter of its own memory bears out the empty list of processes.
    device = replace(
        device,
        state=state,
        memory=memory,
        utilization=load,
        temperature=sensors.temperature,
        power=sensors.power,
        power_limit=sensors.power_limit,
        holders=holders,
    )
    only_the_driver = desktop_level is None and computing is not None and 0 < rest <= occupancy.IDLE_LEVEL
    return DeviceReading(device, rest if only_the_driver else 0, integrated=card.integrated)


def _memory(node: kfd.Node, card: _Card, split: bool, computing: Mapping[int, int | None] | None) -> Memory:
    total, used = amdgpu.pool(card.folder, "vram")
    shared = node.product == _MI300A
    if split or shared:
        # The card's counters cover all of its partitions, and MI300A has no VRAM for them to count.
        known = computing is not None and None not in computing.values()
        total, used = node.memory, sum(filter(None, (computing or {}).values())) if known else None
    elif card.integrated and node.memory and node.memory > (total or 0):
        # ROCm then allocates from the system's RAM, and not from the part that the firmware set aside.
        total, used, shared = node.memory, amdgpu.pool(card.folder, "gtt")[1], True
    total = total or node.memory
    if total is None or used is None or used > total:
        return Memory(total, shared=shared)
    free = min(total - used, system_memory().free or 0) if shared else total - used
    return Memory(total, used, free, shared)
