"""Who holds an AMD GPU, and whether that leaves it free."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from accel_widget.model import Holder, State
from accel_widget.system import container, descriptors
from accel_widget.vendors.amd import kfd
from accel_widget.vendors.readings import Probe
from accel_widget.wording import GIB, MIB

# An idle MI300 reports about 290 MiB that no process owns.
IDLE_LEVEL = 512 * MIB
# Desktops have been captured at 1.5 GiB. Much more may be a job that computes through Vulkan.
DESKTOP_LEVEL = 3 * GIB
# ROCm opens every GPU's render node, and each costs it a few page tables.
_LEAST_SHARE = 32 * MIB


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


def state(computing: Mapping[int, int | None] | None, used: int | None, desktop_level: int | None) -> State:
    """`desktop_level` is the memory that a desktop may explain, on a GPU that has one."""
    if computing:
        return "busy"
    if used is None:
        return "unknown"
    if used <= max(IDLE_LEVEL, desktop_level or 0):
        return "unknown" if computing is None else "free"
    return "busy" if desktop_level is None else "unknown"
