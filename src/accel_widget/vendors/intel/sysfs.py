"""Intel's graphics functions on the PCI bus, and their DRM nodes."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from accel_widget import system
from accel_widget.vendors.intel import graphics_on_bus

NODES = r"/dev/dri/(renderD|card)\d+"
# PCI device ids, as intel/compute-runtime lists them. Max is the Data Center GPU Max.
_MAX = r"0bd[0-9a-b]|0b6[9e]"
_DISCRETE = rf"{_MAX}|490[5-9]|4f8.|56[9a-c].|e2[0-2].|674[c-f]|6750"


@dataclass(frozen=True)
class Function:
    address: str
    device_id: int | None
    # Empty where no kernel driver has taken the GPU.
    nodes: tuple[str, ...]

    @property
    def integrated(self) -> bool:
        return seems_integrated(self.device_id, self.address)

    @property
    def render_node(self) -> str | None:
        return next((node for node in self.nodes if "renderD" in os.path.basename(node)), None)

    @property
    def can_be_opened(self) -> bool:
        return self.render_node is not None and os.access(self.render_node, os.R_OK | os.W_OK)


def functions() -> list[Function]:
    """In the order of their addresses. Those that are set aside for virtual machines are left out."""
    found = []
    for folder in graphics_on_bus():
        names = [entry.name for entry in system.entries(folder / "drm", r"(renderD|card)\d+")]
        driver = os.path.basename(os.path.realpath(folder / "driver"))
        if not names and (driver.endswith(("vfio-pci", "pci-stub")) or os.path.exists(folder / "physfn")):
            continue
        device_id = re.fullmatch(r"0x[0-9a-f]{4}", system.text(folder / "device") or "")
        nodes = tuple(str(system.path(f"/dev/dri/{name}")) for name in names)
        found.append(Function(folder.name, int(device_id[0], 16) if device_id else None, nodes))
    return found


def is_max(device_id: int | None) -> bool:
    return bool(re.fullmatch(_MAX, f"{device_id or 0:04x}"))


def seems_integrated(device_id: int | None, address: str | None) -> bool:
    """For where Sysman does not say. A processor's graphics sits on bus 0; a card is behind a bridge."""
    if re.fullmatch(_DISCRETE, f"{device_id or 0:04x}"):
        return False
    return address.startswith("0000:00:") if address else device_id is not None
