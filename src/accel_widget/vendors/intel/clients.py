"""Who uses a GPU, from DRM fdinfo and from the driver's own list."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from accel_widget import system
from accel_widget.system import container
from accel_widget.system.descriptors import DrmClient
from accel_widget.system.processes import status_field
from accel_widget.vendors.intel.source import Gpu
from accel_widget.wording import GIB, MIB

# A runtime, like a monitor, opens every GPU that it sees and keeps a little memory on each.
_LEAST_FOR_COMPUTE = 32 * MIB
# A desktop's programs take less than this each. What takes more is in a job's way, whatever it does.
_LEAST_FOR_GRAPHICS = GIB


@dataclass(frozen=True)
class User:
    pid: int
    # None where the kernel does not count each client's memory.
    memory: int | None
    computes: bool

    @property
    def holds(self) -> bool:
        if self.memory is None:
            return self.computes
        return self.memory >= (_LEAST_FOR_COMPUTE if self.computes else _LEAST_FOR_GRAPHICS)


def users(
    gpu: Gpu,
    tile: int | None,
    nodes: Collection[str],
    clients: Sequence[DrmClient],
    processes: Mapping[int, tuple[int, bool]],
) -> list[User]:
    """The processes on one tile, or on the whole GPU."""
    by_pid: dict[int, list[DrmClient]] = {}
    for client in clients:
        # A container may have a node under another name than sysfs gives it.
        address = client.fields.get("drm-pdev")
        if address == gpu.pci if address else client.node in nodes:
            by_pid.setdefault(client.pid, []).append(client)
    found = {}
    for pid, own in by_pid.items():
        sizes = [size for client in own if (size := _memory(client, gpu, tile)) is not None]
        # An open card does not tell which of its tiles is in use.
        if sizes or tile is None:
            size = sum(sizes) if sizes else None
            # A desktop has dozens of clients, and their maps are slow to read.
            matters = size is None or _LEAST_FOR_COMPUTE <= size < _LEAST_FOR_GRAPHICS
            computes = any(map(_has_computed, own)) or (matters and _has_compute_driver(pid))
            found[pid] = User(pid, size, computes)
    # Intel's own i915 for the Max series counts memory in sysfs instead: by card, under the host's PIDs.
    if tile is None and not gpu.integrated and not container.in_pid_namespace():
        for pid, (memory, computes) in processes.items():
            known = found.get(pid)
            # A descriptor that was left out above is a forked worker's copy of its parent's.
            inherited = known is None and status_field(pid, "PPid") in by_pid
            if memory and pid != os.getpid() and not inherited and (known is None or known.memory is None):
                found[pid] = User(pid, memory, computes or (known is not None and known.computes))
    return list(found.values())


def _memory(client: DrmClient, gpu: Gpu, tile: int | None) -> int | None:
    # xe says vram0, system and gtt. i915 says local0 and system0.
    place = "[0-9]+" if tile is None else tile
    region = "system0?|gtt" if gpu.integrated else f"(vram|local){place}"
    sizes = [client.size(key) for key in client.fields if re.fullmatch(f"drm-resident-({region})", key)]
    return sum(filter(None, sizes)) if sizes and None not in sizes else None


def _has_computed(client: DrmClient) -> bool:
    counters = (client.fields.get(key, "") for key in ("drm-cycles-ccs", "drm-engine-compute"))
    return any(re.match("[1-9]", counter) for counter in counters)


def _has_compute_driver(pid: int) -> bool:
    """Level Zero's or OpenCL's. Older GPUs have no compute engine, and a new job has not used it yet."""
    maps = system.text(system.path(f"/proc/{pid}/maps")) or ""
    return "/libze_intel_gpu" in maps or "/libigdrcl" in maps
