"""Who a process is: its parents, its start, its open files and the environment of its launch."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.model import Device, Holder

if sys.platform != "linux":
    import psutil

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.


class Stat(NamedTuple):
    """From Linux's /proc/PID/stat."""

    name: str
    is_zombie: bool
    parent: int
    flags: int
    # In clock ticks since boot.
    start: int


def stat(pid: int) -> Stat | None:
    # The name may hold any character.
    head, _, tail = (system.text(f"/proc/{pid}/stat") or "").rpartition(")")
    if len(fields := tail.split()) <= 19:
        return None
    return Stat(head.partition("(")[2], fields[0] == "Z", int(fields[1]), int(fields[6]), int(fields[19]))


def is_fork() -> bool:
    """Whether this process was forked, and has run no program of its own since. Only Linux tells."""
    own = stat(os.getpid()) if sys.platform == "linux" else None
    return bool(own and own.flags & _FORKED_WITHOUT_EXEC)


def ancestors(pid: int) -> Iterator[int]:
    """The parent first."""
    if sys.platform == "linux":
        seen = {0, pid}
        while (found := stat(pid)) and (pid := found.parent) not in seen:
            seen.add(pid)
            yield pid
    else:
        with log.suppress(psutil.Error, OSError, ValueError, OverflowError):
            yield from [parent.pid for parent in psutil.Process(pid).parents()]


def birth(pid: int) -> int | None:
    """What tells a process from a later one with its PID. None for one that has ended."""
    if sys.platform != "linux":
        with log.suppress(psutil.Error, OSError, ValueError, OverflowError):
            process = psutil.Process(pid)
            return None if process.status() == psutil.STATUS_ZOMBIE else int(process.create_time())
        return None
    # In ticks since boot, because psutil's time moves when the clock is set.
    return found.start if (found := stat(pid)) and not found.is_zombie else None


def open_files(pid: int) -> Iterator[str]:
    """What a process has open. Only links are read: opening a compute node can take the device."""
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        log.swallowed()
        return
    for descriptor in descriptors:
        try:
            yield os.readlink(f"/proc/{pid}/fd/{descriptor}")
        except OSError:
            log.swallowed()
            continue


def status_field(pid: int, name: str) -> int | None:
    match = re.search(rf"^{name}:\s*(\d+)", system.text(f"/proc/{pid}/status") or "", re.M)
    return int(match[1]) if match else None


def is_other_process(pid: int) -> bool:
    """/proc also answers for a thread's id, with its process's descriptors."""
    return pid != os.getpid() and status_field(pid, "Tgid") == pid


def launch_environment() -> Mapping[str, str]:
    """Edits of os.environ do not show in it. Where it is lost, the current environment counts."""
    found: dict[str, str] = {}
    try:
        if sys.platform == "linux":
            with open("/proc/self/environ", "rb") as file:
                found = parse_environment(file.read())
        else:
            with log.suppress(psutil.Error):
                found = psutil.Process().environ()
    except OSError:
        log.swallowed()
    return found or dict(os.environ)


def parse_environment(block: bytes) -> dict[str, str]:
    """Empty for a block that setproctitle has written over, wholly or in part."""
    entries = block.removesuffix(b"\0").split(b"\0")
    if not all(b"=" in entry for entry in entries):
        return {}
    # Of two entries with one name, getenv finds the first.
    return dict(os.fsdecode(entry).split("=", 1) for entry in reversed(entries))


def is_this_kernel(holder: Holder) -> bool:
    """This very process. `Holder.own` also covers its children."""
    return holder.own and holder.pid == os.getpid()


def is_held_here(device: Device) -> bool:
    return any(map(is_this_kernel, device.holders or ()))
