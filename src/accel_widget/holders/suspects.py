"""Who may have the memory that no listed process explains: the user's processes that have the device open."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from accel_widget import log, system
from accel_widget.model import Device
from accel_widget.system import processes
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DeviceReading

_DISPLAY_SERVERS = (
    r"X|Xorg.*|Xwayland.*|X\w*vnc|Xvfb|Xdcv|Xephyr|gnome-(shell.*|kiosk)|mutter|kwin.*|plasmashell|sway|weston"
    r"|Hyprland|niri|labwc|wayfire|river|cosmic-comp|gamescope.*|cinnamon|muffin|compiz|marco|xfwm4|picom"
    r"|gala|budgie-wm|enlightenment|gdm.*|sddm.*"
)


def is_display_server(name: str | None) -> bool:
    return bool(re.fullmatch(_DISPLAY_SERVERS, name or ""))


def is_unexplained(reading: DeviceReading) -> bool:
    """A driver can list a PID that has ended, or in a container the host's."""
    listed = reading.device.holders or ()
    return reading.has_unseen_holder or any(processes.birth(h.pid) is None or not h.name for h in listed)


def may_have_open(pid: int, device: Device) -> bool:
    """False if it provably has none of the device's nodes open."""
    nodes = VENDORS[device.vendor].nodes
    if nodes is None:
        return True
    # A Vulkan or OpenGL program may have only the card's render node open.
    render = system.entries(system.path(f"/sys/bus/pci/devices/{device.pci}/drm"), r"renderD\d+")
    any_node = "|".join([nodes(device), *(f"/dev/dri/{node.name}" for node in render)])
    return _has_open(list(processes.open_files(pid)), any_node)


def _has_open(files: Sequence[str], nodes: str) -> bool:
    root = re.escape(str(system.path("/")).rstrip("/"))
    return any(re.fullmatch(f"{root}(?:{nodes})", file) for file in files)


def find_suspects(readings: Sequence[DeviceReading]) -> dict[str, list[int]]:
    """By device. A process that a driver lists anywhere is one whose memory it can tell."""
    wanted = {
        r.device.id: nodes(r.device)
        for r in readings
        if (nodes := VENDORS[r.device.vendor].nodes) and is_unexplained(r)
    }
    if not wanted:
        return {}
    listed = {h.pid for r in readings for h in r.device.holders or () if h.name and processes.birth(h.pid)}
    opened = {pid: files for pid, files in _with_open_nodes() if pid not in listed}
    suspects = {}
    for device, nodes_of_it in wanted.items():
        pids = {pid for pid, files in opened.items() if _has_open(files, nodes_of_it)}
        suspects[device] = [pid for pid in sorted(pids) if _can_hold(pid, pids | listed)]
    return suspects


def _with_open_nodes() -> Iterator[tuple[int, list[str]]]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with log.suppress(OSError):
            if os.stat(f"/proc/{pid}").st_uid == os.getuid():
                yield pid, [file for file in processes.open_files(pid) if "/dev/" in file]


def _can_hold(pid: int, others: set[int]) -> bool:
    stat = processes.stat(pid)
    if stat is None or pid == os.getpid() or processes.is_probe(pid) or is_display_server(stat.name):
        return False
    # A forked worker has its parent's descriptors. They matter only once that has ended.
    if stat.is_fork and stat.parent in others:
        return False
    return not processes.is_monitor(processes.arguments(pid))
