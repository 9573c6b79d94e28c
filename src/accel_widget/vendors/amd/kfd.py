"""What the compute driver, KFD, shows in sysfs: the GPUs in ROCm's order, and the processes on them.

None of these files touches the hardware.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from accel_widget import log, system
from accel_widget.vendors.amd import KFD_FOLDER

DEVICE = "/dev/kfd"
_SYSTEM_HEAP, _VIDEO_HEAPS = 0, (1, 2)


@dataclass(frozen=True)
class Node:
    """A GPU, or one partition of one."""

    gpu_id: int | None
    render_minor: int
    # The PCI address without its function, whose place a partition takes for its own number.
    slot: str
    function: int
    product: int | None
    uuid: str | None
    # As in 90402, for gfx942.
    generation: int | None
    memory: int | None

    @property
    def render_node(self) -> Path:
        return system.path(f"/dev/dri/renderD{self.render_minor}")

    @property
    def architecture(self) -> str | None:
        version = self.generation
        return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


@dataclass(frozen=True)
class Topology:
    nodes: tuple[Node, ...]
    # GPUs that the device cgroup keeps from this process.
    denied: int
    unreadable: tuple[Path, ...]


def _folders() -> list[Path]:
    found = system.entries(system.path(f"{KFD_FOLDER}/topology/nodes"), "[0-9]+")
    return sorted(found, key=lambda folder: int(folder.name))


def lists_a_gpu() -> bool:
    # A CPU's id is 0, and that of a GPU which is kept from us cannot be read.
    return any(system.text(folder / "gpu_id") != "0" for folder in _folders())


def topology() -> Topology:
    nodes, denied, unreadable = [], 0, []
    for folder in _folders():
        if system.number(folder / "gpu_id") == 0:
            continue
        try:
            values = _pairs((folder / "properties").read_text(encoding="ascii", errors="replace"))
            if values["simd_count"]:
                nodes.append(_node(folder, values))
        except PermissionError:
            log.swallowed()
            denied += 1
        except (OSError, KeyError):
            log.swallowed()
            unreadable.append(folder / "properties")
    return Topology(tuple(nodes), denied, tuple(unreadable))


def _pairs(text: str) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^(\w+) ([0-9]{1,20})\r?$", text, re.M)}


def _node(folder: Path, values: dict[str, int]) -> Node:
    location = values["location_id"]
    serial = values.get("unique_id")
    return Node(
        gpu_id=system.number(folder / "gpu_id"),
        render_minor=values["drm_render_minor"],
        slot=f"{values.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}",
        function=location & 7,
        product=values.get("device_id"),
        uuid=f"GPU-{serial:016x}" if serial else None,
        generation=values.get("gfx_target_version") or None,
        memory=_memory(folder),
    )


def _memory(folder: Path) -> int | None:
    # A bank's `used_memory`, where there is one, is the whole card's even on a partition.
    banks = [_pairs(system.text(bank / "properties") or "") for bank in system.entries(folder / "mem_banks")]
    video, host = (
        sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in heaps)
        for heaps in (_VIDEO_HEAPS, (_SYSTEM_HEAP,))
    )
    return video or host or None


def processes() -> dict[int, dict[int, int | None]] | None:
    """Bytes of VRAM, by `gpu_id` and then by the host's PID. None where the driver has no such list."""
    root = system.path(f"{KFD_FOLDER}/proc")
    try:
        folders = [folder for folder in root.iterdir() if re.fullmatch("[0-9]+", folder.name)]
    except OSError:
        log.swallowed()
        return None
    found: dict[int, dict[int, int | None]] = defaultdict(dict)
    for folder in sorted(folders, key=lambda folder: int(folder.name)):
        # A process has a file for every GPU that it can see, so only memory or a queue makes it a holder.
        sizes = {int(file.name[5:]): system.number(file) for file in system.entries(folder, "vram_[0-9]+")}
        queued = {system.number(queue / "gpuid") for queue in system.entries(folder / "queues")}
        for gpu_id in {*sizes, *filter(None, queued)}:
            size = sizes.get(gpu_id)
            if size or gpu_id in queued:
                # A counter that has wrapped below zero is no size.
                found[gpu_id][int(folder.name)] = size if size is not None and 0 <= size < 2**60 else None
    return dict(found)
