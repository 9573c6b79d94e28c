"""TPU chips by their PCI ids. Nodes alone prove nothing: other makers use /dev/accel and /dev/vfio too."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from accel_widget import system
from accel_widget.system import pci_bus
from accel_widget.vendors.tpu import PCI_ID

NODES = r"/dev/(accel|vfio/)\d+"


@dataclass(frozen=True)
class Generation:
    model: str | None
    # Nominal, for the whole chip. A runtime reports a little less.
    memory_gib: int | None = None
    xla_devices: int | None = None
    vfio: bool = True
    # How many duty cycles the metrics service gives for a chip.
    duty_cycles: int = 1


# As tpu-info 0.14 has them; the last three are known to JAX alone. v2 and v3 differ in their subsystem id.
_GENERATIONS = {
    "0x0027 0x004e": Generation("v2", 16, 2, vfio=False),
    "0x0027 0x004f": Generation("v3", 32, 2, vfio=False),
    "0x0027": Generation(None, None, 2, vfio=False),
    "0x005e": Generation("v4", 32, 1, vfio=False),
    "0x0063": Generation("v5e", 16, 1),
    "0x0062": Generation("v5p", 95, 1),
    "0x006f": Generation("v6e", 32, 1),
    "0x0076": Generation("7x", 192, 2, duty_cycles=2),
    "0x0083": Generation("8i"),
    "0x007c": Generation("8t"),
    "0x0056": Generation(None),
}


@dataclass(frozen=True)
class Chip:
    generation: Generation
    # The folders of its PCI functions.
    functions: tuple[Path, ...]
    # Where its nodes belong, whether or not they are there.
    nodes: tuple[str, ...]

    @property
    def pci(self) -> str:
        return self.functions[0].name

    @property
    def has_nodes(self) -> bool:
        return bool(self.nodes) and all(map(os.path.exists, self.nodes))

    @property
    def has_driver(self) -> bool:
        return all(os.path.lexists(function / "driver") for function in self.functions)


def chips() -> list[Chip]:
    """In the order of the bus."""
    slots: dict[tuple[str, Generation], list[Path]] = {}
    for function in pci_bus.functions(PCI_ID):
        device, subsystem = (system.text(function / name) for name in ("device", "subsystem_device"))
        if generation := _GENERATIONS.get(f"{device} {subsystem}") or _GENERATIONS.get(device or ""):
            slots.setdefault((function.name.partition(".")[0], generation), []).append(function)
    found = [
        Chip(generation, tuple(functions), tuple(filter(None, (_node(f, generation) for f in functions))))
        for (_, generation), functions in slots.items()
    ]
    if any(chip.nodes or chip.generation.vfio for chip in found):
        return found
    # Where sysfs ties no node to a chip, number them as tpu-info does.
    return [replace(chip, nodes=(str(system.path(f"/dev/accel{n}")),)) for n, chip in enumerate(found)]


def _node(function: Path, generation: Generation) -> str | None:
    if accel := _accel_folder(function):
        return str(system.path(f"/dev/{accel.name}"))
    group = os.path.basename(os.path.realpath(function / "iommu_group"))
    return str(system.path(f"/dev/vfio/{group}")) if generation.vfio and group.isdecimal() else None


def _accel_folder(function: Path) -> Path | None:
    return next(iter(system.entries(function / "accel", r"accel\d+")), None)


def by_node(some: Iterable[Chip]) -> list[Chip]:
    """The order in which tpu-info lists chips."""
    return sorted(some, key=lambda chip: int(re.findall(r"\d+", chip.nodes[0])[-1]))


def status(chip: Chip) -> str | None:
    """ALIVE where all is well. Only the driver of v2 to v4 has one."""
    accel = _accel_folder(chip.functions[0])
    return system.text(accel / "status") if accel else None


def is_taken(chip: Chip) -> bool | None:
    """Whether any process has the chip, even one of another user or container."""
    counts = []
    for function in chip.functions:
        if accel := _accel_folder(function):
            counts.append(system.number(accel / "is_device_owned"))
        else:
            # vfio-pci enables a function when it is opened, and disables it when it is closed.
            counts.append(system.number(function / "enable") if chip.generation.vfio else None)
    if any(counts):
        return True
    return None if None in counts else False
