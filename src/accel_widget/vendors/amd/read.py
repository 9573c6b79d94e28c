"""Joins KFD's GPUs with their cards' figures. It needs no part of ROCm, and opens no device node."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from accel_widget import system
from accel_widget.model import Device, Finding, Holder, Memory, State
from accel_widget.system import container, descriptors
from accel_widget.system.container import how_to_get_a_gpu
from accel_widget.system.host import system_memory
from accel_widget.text.advice import Advice, Message, terminal
from accel_widget.vendors.amd import amdgpu, kfd
from accel_widget.vendors.readings import (
    DeviceReading,
    DriverReport,
    Probe,
    as_error,
    as_warning,
    is_working,
    may_open,
)
from accel_widget.wording import GIB, MIB, listed

_MI300A = 0x74A0
_NVIDIA = "0x10de"
_GIVE_NODES = "Ask for a GPU in your job, or start the container with --device /dev/kfd --device /dev/dri."

_card_lost = as_error(
    "amd.device-lost",
    "{device} no longer answers on the PCI bus.",
    Advice(
        "Use another GPU. An administrator must reset this one or reboot. A terminal shows the reason:",
        terminal("sudo dmesg | grep amdgpu"),
    ),
)
_unreadable = as_error(
    "amd.unreadable-topology",
    "{file} cannot be understood, so a GPU may be missing and the others misnumbered.",
    Advice("Report that file's content, and compare in a terminal:", terminal("amd-smi list")),
)
_no_compute = as_warning(
    "amd.no-compute",
    "The driver does not offer the AMD GPU at {addresses} for compute.",
    Advice(
        "A terminal on the host shows the reason, such as missing PCIe atomics:",
        terminal("sudo dmesg | grep kfd"),
    ),
)

# An idle MI300 reports about 290 MiB that no process owns.
_IDLE_LEVEL = 512 * MIB
# Desktops have been captured at 1.5 GiB. Much more may be a job that computes through Vulkan.
_DESKTOP_LEVEL = 3 * GIB
# ROCm opens every GPU's render node, and each costs it a few page tables.
_LEAST_SHARE = 32 * MIB


@dataclass(frozen=True)
class _Board:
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
        findings = list(_missing_cards(topology))
        if nodes:
            barrier = _barrier(nodes, all(card.integrated for card in cards))
        else:
            barrier = _nothing_reachable(beside_nvidia) if topology.nodes or topology.denied else None
        users, readings = Users(probe), []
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
        self, card: _Board, users: Users, probe: Probe, findings: list[Finding]
    ) -> list[DeviceReading]:
        sensors = None
        if probe.enter(card.index):
            if card.folder not in self._names:
                self._names[card.folder] = amdgpu.name(card.folder)
            sensors = amdgpu.sensors(card.folder)
        probe.enter(None)
        split = len(card.nodes) > 1 or not card.folder.name.endswith(f".{card.nodes[0].function}")
        # A container that was given the first partition alone can tell only by asking the card.
        devices = self._identities(card, split or bool(sensors and sensors.partitioned))
        if sensors and not sensors.lost:
            return [_measured(*pair, card, sensors, users) for pair in zip(devices, card.nodes, strict=True)]
        # A card whose sensors hang is not known to be lost, and the supervisor gives its finding.
        lost = sensors is not None
        findings += [_card_lost(f"amd:{card.index}")] if lost else []
        return [DeviceReading(device, integrated=card.integrated, extra={"lost": lost}) for device in devices]

    def _identities(self, card: _Board, split: bool) -> list[Device]:
        whole, first = f"amd:{card.index}", card.nodes[0]
        clues = (first.architecture, f"1002:{first.product:04x}" if first.product else None)
        name = self._names.get(card.folder) or " ".join(filter(None, ("AMD GPU", *clues)))
        instinct = re.findall(r"\bMI\d+[A-Z]*\b", name)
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
                model=instinct[-1] if instinct else name.removeprefix("AMD "),
                uuid=node.uuid,
                pci=card.folder.name,
                state="unavailable",
                exclusive=False,
            )
            for number, node in zip(numbers, card.nodes, strict=True)
        ]


def _cards(nodes: Sequence[kfd.Node]) -> list[_Board]:
    """In the order of their PCI addresses, as amd-smi has them."""
    by_folder: dict[Path, list[kfd.Node]] = {}
    for node in nodes:
        by_folder.setdefault(amdgpu.card_of(node), []).append(node)
    return [
        _Board(index, folder, tuple(by_folder[folder]), amdgpu.is_apu(folder))
        for index, folder in enumerate(sorted(by_folder, key=lambda folder: folder.name.zfill(16)))
    ]


def _measured(
    device: Device, node: kfd.Node, card: _Board, sensors: amdgpu.Sensors, users: Users
) -> DeviceReading:
    computing = users.computing(node)
    memory = _memory(node, card, device.parent is not None, computing)
    desktop_level = None
    if card.integrated:
        desktop_level = _DESKTOP_LEVEL
    elif amdgpu.drives_a_display(card.folder):
        desktop_level = min(_DESKTOP_LEVEL, (memory.total or 0) // 2)
    rest = (memory.used or 0) - sum(filter(None, (computing or {}).values()))
    holders = users.holders(node, shared=memory.shared, graphics=rest > _IDLE_LEVEL)
    rest = min(rest, (memory.used or 0) - sum(holder.memory or 0 for holder in holders or ()))
    load = None if device.parent else sensors.utilization  # The card's load is no partition's.
    state = _state_of(computing, memory.used, desktop_level)
    if state == "free" and (memory.shared or desktop_level) and is_working(load):
        state = "unknown"  # Shared memory, or a desktop's, can hide a job that the driver does not list.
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
    only_the_driver = desktop_level is None and computing is not None and 0 < rest <= _IDLE_LEVEL
    return DeviceReading(device, rest if only_the_driver else 0, integrated=card.integrated)


def _memory(node: kfd.Node, card: _Board, split: bool, computing: Mapping[int, int | None] | None) -> Memory:
    total, used = amdgpu.pool(card.folder, "vram")
    shared = node.product == _MI300A
    if split or shared:
        # The card's counters cover all of its partitions, and MI300A has no VRAM for them to count.
        known = computing is not None and None not in computing.values()
        total = node.memory
        used = sum(filter(None, (computing or {}).values())) if known else None
    elif card.integrated and node.memory and node.memory > (total or 0):
        # ROCm then allocates from the system's RAM, and not from the part that the firmware set aside.
        total = node.memory
        used = amdgpu.pool(card.folder, "gtt")[1]
        shared = True
    total = total or node.memory
    if total is None or used is None or used > total:
        return Memory(total, shared=shared)
    free = min(total - used, system_memory().free or 0) if shared else total - used
    return Memory(total, used, free, shared)


def _missing_cards(topology: kfd.Topology) -> Iterator[Finding]:
    """For cards on the bus that are not among KFD's."""
    known = set(map(amdgpu.card_of, topology.nodes))
    if topology.unreadable:
        yield _unreadable(file=topology.unreadable[0])
    absent = {card.name: amdgpu.driver(card) for card in amdgpu.compute_cards() if card not in known}
    if unbound := [address for address, driver in absent.items() if driver is None]:
        yield Finding(
            "amd.driver-not-loaded",
            "warning" if topology.nodes or topology.denied else "error",
            f"No driver is bound to the AMD GPU at {listed(unbound)}.",
            Advice(
                "Load it in a terminal on the host. If it is loaded already, the log says what failed:",
                terminal("sudo modprobe amdgpu"),
                terminal("sudo dmesg | grep amdgpu"),
            ),
        )
    bound = [address for address, driver in absent.items() if driver]
    # A GPU that is kept from us gives no address, so it may be any of these.
    if bound and not topology.denied and not topology.unreadable:
        yield _no_compute(addresses=listed(bound))


def _give_nodes() -> Message:
    return how_to_get_a_gpu() or _GIVE_NODES


def _nothing_reachable(beside_nvidia: bool) -> Finding | None:
    """A container is rarely meant to have the processor's own graphics, least of all beside a card."""
    driven = [card for card in amdgpu.cards() if amdgpu.driver(card) == "amdgpu"]
    minor = bool(driven) and not any(card in driven for card in amdgpu.compute_cards())
    if minor and beside_nvidia:
        return None
    message = "The host has an AMD GPU, but this process was given no render node in /dev/dri."
    return Finding("amd.no-device-node", "info" if minor else "error", message, _give_nodes())


def _barrier(nodes: Sequence[kfd.Node], integrated: bool) -> Finding | None:
    """What keeps ROCm from starting at all. One render node that it may not open is enough."""
    control = system.path(kfd.DEVICE)
    if not os.path.exists(control):
        message = f"ROCm needs {kfd.DEVICE}, which is missing."
        return Finding("amd.no-device-node", "info" if integrated else "error", message, _give_nodes())
    for path in (control, *(node.render_node for node in nodes)):
        if not may_open(path):
            return Finding(
                "amd.device-no-permission",
                "info" if integrated else "error",
                f"This user may not open {path}, so ROCm cannot start.",
                Advice(
                    "Give a container that node's group with --group-add. Otherwise run this in a "
                    "terminal, and log in again:",
                    terminal("sudo usermod -aG render,video $USER"),
                ),
            )
    return None


READER = AmdReader


class Users:
    """The processes on all GPUs, during one pass."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._by_gpu = kfd.processes()

    def computing(self, node: kfd.Node) -> Mapping[int, int | None] | None:
        """Memory by the host's PID, of every ROCm process on the machine. None if that is unknown."""
        return None if self._by_gpu is None or node.gpu_id is None else self._by_gpu.get(node.gpu_id, {})

    def holders(self, node: kfd.Node, *, shared: bool, graphics: bool) -> tuple[Holder, ...] | None:
        computing = self.computing(node)
        if computing is None:
            return None
        contained = container.in_pid_namespace()
        local = self._local(node, shared) if graphics or (contained and computing) else {}
        rocm = {d.pid for d in self._scan.descriptors if d.node.endswith(kfd.DEVICE)} if local else set()
        drawing = {pid: size for pid, size in local.items() if graphics and pid not in {*rocm, *computing}}
        if not contained:
            found = [self._probe.holder(pid, size) for pid, size in computing.items()]
        elif computing and (ours := [pid for pid in local if pid in rocm]):
            # Nothing tells which of the host's PIDs are these, so listing both would count them twice.
            found = [self._probe.holder(pid, local[pid]) for pid in ours]
        else:
            found = [Holder(pid, memory=size) for pid, size in computing.items()]
        return (*found, *(self._probe.holder(pid, size) for pid, size in drawing.items()))

    @cached_property
    def _scan(self) -> descriptors.Scan:
        return descriptors.scan(r"/dev/(kfd|dri/renderD\d+)")

    @cached_property
    def _clients(self) -> list[descriptors.DrmClient]:
        return descriptors.drm_clients(d for d in self._scan.descriptors if not d.node.endswith(kfd.DEVICE))

    def _local(self, node: kfd.Node, shared: bool) -> dict[int, int]:
        """Memory by our own namespace's PID, of the processes whose descriptors we may read."""
        sizes: Counter[int] = Counter()
        for client in self._clients:
            if os.path.basename(client.node) == node.render_node.name:
                sizes[client.pid] += _private(client, "gtt" if shared else "vram")
        return {pid: size for pid, size in sorted(sizes.items()) if size >= _LEAST_SHARE}


def _private(client: descriptors.DrmClient, pool: str) -> int:
    """A buffer that several processes share is in the figure of each."""
    resident = client.size(f"drm-resident-{pool}") or client.size(f"drm-memory-{pool}") or 0
    return max(resident - (client.size(f"drm-shared-{pool}") or 0), 0)


def _state_of(
    computing: Mapping[int, int | None] | None, used: int | None, desktop_level: int | None
) -> State:
    """`desktop_level` is the memory that a desktop may explain, on a GPU that has one."""
    if computing:
        return "busy"
    if used is None:
        return "unknown"
    if used <= max(_IDLE_LEVEL, desktop_level or 0):
        return "unknown" if computing is None else "free"
    return "busy" if desktop_level is None else "unknown"
