"""Who holds an NVIDIA GPU, by the driver's word or by who has its node open, and whether it is free."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from accel_widget import system
from accel_widget.model import Device, Holder, Memory, State, changed
from accel_widget.system import container, descriptors, processes, recent
from accel_widget.vendors.nvidia import node_of
from accel_widget.vendors.readings import DeviceReading, Opener, Probe, is_working
from accel_widget.wording import MIB

# Idle GPUs and MIG slices report up to a few tens of MiB that no process owns.
IDLE_LEVEL = 128 * MIB
# To the driver, all of a gVisor sandbox is one process, the first of its namespace.
_SANDBOX_PID = 1


class Process(NamedTuple):
    pid: int
    memory: int | None


def occupancy(
    memory: Memory,
    load: int | None,
    compute: list[Process] | None,
    graphics: list[Process] | None,
    probe: Probe,
) -> tuple[State, tuple[Holder, ...] | None]:
    contained = recent.cached("in a PID namespace", container.in_pid_namespace)
    drawing = dict(graphics or ())
    # Windows puts every program with a window in both lists, with no memory figure.
    working = [p for p in compute or () if p.memory is not None or p.pid not in drawing]
    workers = {p.pid for p in working}
    display = [p for p in graphics or () if p.pid not in workers]
    holders = _holders(working + display, contained, probe)
    if working:
        return "busy", holders
    state = _by_memory(memory, display)
    if compute is None and state == "free":
        state = "unknown"
    if state == "unknown" and is_working(load):
        # With a figure missing, only the load can show a job. But a desktop has load too.
        state = "unknown" if display or _is_wsl() else "busy"
    elif memory.shared and compute is not None and not contained:
        # The system's memory says nothing of the GPU, so the list decides. In a container it can be short.
        state = "free"
    return state, None if compute is None else holders


def _holders(listed: list[Process], contained: bool, probe: Probe) -> tuple[Holder, ...]:
    """One for each PID. Entries that share a PID may each give the total of them all."""
    sizes: dict[int, list[int | None]] = {}
    for pid, size in listed:
        sizes.setdefault(pid, []).append(size)
    holders = []
    for pid, figures in sizes.items():
        size = max((figure for figure in figures if figure is not None), default=None)
        if contained and size == 0:  # Open drivers from 535.113 to 560 look a container's PID up on the host.
            size = None
        local = _local_pid(pid, len(figures)) if contained else pid
        holders.append(Holder(pid, memory=size) if local is None else probe.holder(local, size))
    return tuple(holders)


def _local_pid(pid: int, entries: int) -> int | None:
    """What the driver's PID is in this container. None where that cannot be told."""
    if not recent.cached("in gVisor", container.in_gvisor):
        return pid if _is_local(pid) else None
    return _only_user_of_driver() if pid == _SANDBOX_PID and entries == 1 else None


def _only_user_of_driver() -> int | None:
    scan = recent.cached("driver's users", lambda: descriptors.scan(f"{re.escape(_nodes())}.*"))
    pids = {descriptor.pid for descriptor in scan.descriptors}
    return pids.pop() if len(pids) == 1 and scan.all_readable else None


def _nodes() -> str:
    """How the path of each of the driver's nodes begins."""
    return str(system.path("/dev/nvidia"))


def _by_memory(memory: Memory, display: list[Process]) -> State:
    if memory.used is None or memory.shared:
        return "unknown"
    if memory.used - sum(process.memory or 0 for process in display) <= IDLE_LEVEL:
        return "free"
    # On Windows and WSL, the desktop's share cannot be told from a job's.
    unmeasured = any(process.memory is None for process in display) or _is_wsl()
    return "unknown" if unmeasured else "busy"


def _is_wsl() -> bool:
    return os.path.exists(system.path("/dev/dxg"))


def _is_local(pid: int) -> bool:
    """Many drivers give a container the host's PIDs, so trust only one that has the driver open here."""
    return recent.cached(("local", pid), lambda: _has_driver_open(pid))


def _has_driver_open(pid: int) -> bool:
    nodes = (_nodes(), str(system.path("/dev/dxg")))
    return processes.is_other_process(pid) and any(
        target.startswith(nodes) for target in processes.open_files(pid)
    )


_GPU_NODE = r"/dev/nvidia\d+"
# How often cuInit alone is taken to open a GPU's node. This was not measured on a real GPU. Should a context
# open it no more often, memory that only its descriptors could show to be ours stays a stranger's.
_OPENS_AT_START = range(3, 6)
# By PID, how often the process has each node open.
_Counts = Mapping[int, Counter[str]]


class Openers:
    def __init__(self) -> None:
        self._used: list[int | None] = []
        self._by_others: _Counts = {}

    def add_to(self, readings: Sequence[DeviceReading], probe: Probe) -> Sequence[DeviceReading]:
        """Call it after the driver was read, so that a process that it has counted has its nodes open."""
        if not recent.cached("in a PID namespace", container.in_pid_namespace):
            return readings
        holders = [holder for reading in readings for holder in reading.device.holders or ()]
        if holders and all(holder.name and holder.memory for holder in holders):
            # This driver gives the container's own PIDs, and their memory.
            return [changed(reading, may_hide_us=False) for reading in readings]
        family = [probe.kernel, *processes.descendants(probe.kernel)]
        by_us = {pid: nodes for pid in family if (nodes := _open_nodes(pid))}
        used = [reading.device.memory.used for reading in readings]
        if by_us and used != self._used:  # Every process has to be read, so not while nothing moves.
            self._used, self._by_others = used, _by_others(family)
        counts = _that_can_hold({**self._by_others, **by_us} if by_us else {})
        return [changed(r, openers=_openers(r.device, counts, probe)) for r in readings]


def _open_nodes(pid: int) -> Counter[str]:
    start = str(system.path("/dev/nvidia"))
    files = processes.open_files(pid)
    return Counter(file for file in files if file.startswith(start) and file[len(start) :].isdecimal())


def _by_others(family: Sequence[int]) -> _Counts:
    pids = {descriptor.pid for descriptor in descriptors.scan(_GPU_NODE).descriptors} - set(family)
    return {pid: nodes for pid in pids if (nodes := _open_nodes(pid))}


def _that_can_hold(counts: _Counts) -> _Counts:
    found = {}
    for pid, nodes in counts.items():
        stat = processes.stat(pid)
        if stat is None or recent.cached(("only looks", pid, stat), partial(_only_looks, pid)):
            continue
        has_only_inherited = stat.is_fork and nodes <= counts.get(stat.parent, Counter())
        if not has_only_inherited:
            found[pid] = nodes
    return found


def _only_looks(pid: int) -> bool:
    return processes.is_probe(pid) or processes.is_monitor(processes.arguments(pid))


def _openers(device: Device, counts: _Counts, probe: Probe) -> tuple[Opener, ...]:
    """Starting CUDA opens the node of every GPU. A context opens that of its own GPU several times more."""
    if not counts:
        return ()
    pattern = recent.cached(("node", device.id), lambda: node_of(device))
    found = []
    for pid, nodes in counts.items():
        here = sum(count for node, count in nodes.items() if re.search(f"{pattern}$", node))
        if here and (here > min(nodes.values()) or here == max(nodes.values())):
            is_singled_out = len(nodes) == 1 or here > min(nodes.values())
            found.append(Opener(probe.holder(pid, None), here, is_singled_out, here not in _OPENS_AT_START))
    return tuple(found)
