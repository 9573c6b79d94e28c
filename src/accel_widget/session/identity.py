"""What stays the same about a kernel when it restarts, and about a device when it is renumbered."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from accel_widget import log
from accel_widget.model import Device, Holder, printable

_SERVER_KERNEL = r"kernel-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.json"
# VS Code names a new connection file for each process that it starts.
_VS_CODE_KERNEL = r"kernel-v\d.*"
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC.


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _vs_code_notebook() -> str | None:
    path = getattr(running_shell(), "user_ns", {}).get("__vsc_ipynb_file__")
    return path if isinstance(path, str) else None


def _connection_file() -> str:
    application = getattr(getattr(running_shell(), "kernel", None), "parent", None)
    return str(getattr(application, "connection_file", ""))


def _is_passing(file: str) -> bool:
    """Whether the next process gets another file. A kernel that nobody manages names it after its PID."""
    return bool(re.fullmatch(rf"{_VS_CODE_KERNEL}|kernel-{os.getpid()}\.json", os.path.basename(file)))


def kernel_key() -> str | None:
    """A name that a restart keeps and that a new kernel does not share. None if there is none."""
    file = _connection_file()
    if match := re.fullmatch(_SERVER_KERNEL, os.path.basename(file)):
        return match[1]
    if not file or not (anchor := _vs_code_notebook() or (None if _is_passing(file) else file)):
        return None
    launcher = os.environ.get("JPY_PARENT_PID", "")
    # On Windows, a virtual environment's python.exe stands between a kernel and what launched it.
    parent = int(launcher) if os.name == "nt" and launcher.isdecimal() else os.getppid()
    if (birth := process_birth(parent)) is None:
        return None
    return hashlib.sha256(os.fsencode(f"{anchor} {parent} {birth}")).hexdigest()[:32]


@dataclass(frozen=True)
class Launcher:
    """The process that restarts a kernel. It keeps the connection file until it shuts the kernel down."""

    pid: int
    birth: int
    connection_file: str

    def has_kernel(self) -> bool:
        return os.path.exists(self.connection_file) and process_birth(self.pid) == self.birth


def launcher() -> Launcher | None:
    file, pid = _connection_file(), os.environ.get("JPY_PARENT_PID", "")
    if not file or _is_passing(file) or not pid.isdecimal() or (birth := process_birth(int(pid))) is None:
        return None
    # ipykernel has the name as it was given, and may have found the file in Jupyter's runtime folder.
    return Launcher(int(pid), birth, str(running_shell().kernel.parent.abs_connection_file))


def is_this_kernel(holder: Holder) -> bool:
    """This very process. `Holder.own` also covers its children."""
    return holder.own and holder.pid == os.getpid()


def notebook_name() -> str | None:
    path = _vs_code_notebook() or os.environ.get("JPY_SESSION_NAME", "")
    return printable(os.path.basename(path)) if path.endswith(".ipynb") else None


def _stat(pid: int) -> list[bytes]:
    """The fields of Linux's /proc/PID/stat from the third on. Empty for a process that has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        log.swallowed()
        return []
    return fields if len(fields) > 19 and fields[0] != b"Z" else []


def is_fork() -> bool:
    """Whether this process was forked, and has run no program of its own since. Only Linux tells."""
    fields = _stat(os.getpid()) if sys.platform == "linux" else []
    return bool(fields and int(fields[6]) & _FORKED_WITHOUT_EXEC)


@functools.cache
def ancestors(pid: int) -> frozenset[int]:
    found: set[int] = set()
    if sys.platform == "linux":
        while (fields := _stat(pid)) and (pid := int(fields[1])) and pid not in found:
            found.add(pid)
    else:
        import psutil

        with log.suppress(psutil.Error):
            found = {parent.pid for parent in psutil.Process(pid).parents()}
    return frozenset(found)


def process_birth(pid: int) -> int | None:
    """What tells a process from a later one with its PID. None for one that has ended."""
    if sys.platform == "linux":
        # In ticks since boot, because psutil's time moves when the clock is set.
        return int(fields[19]) if (fields := _stat(pid)) else None
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else int(process.create_time())
    except (psutil.Error, OSError, ValueError, OverflowError):
        log.swallowed()
        return None


@dataclass(frozen=True)
class Mark:
    """A device, as a record names it."""

    id: str
    uuid: str | None
    pci: str | None

    @property
    def vendor(self) -> str:
        return self.id.partition(":")[0]

    def find(self, devices: Sequence[Device]) -> Device | None:
        found = [d for d in devices if d.vendor == self.vendor and ("." in d.id) == ("." in self.id)]
        # One that does not answer cannot say who it is.
        silent = [d for d in found if d.id == self.id and d.state == "unavailable" and not (d.uuid or d.pci)]
        if self.uuid and any(device.uuid for device in found):
            found = [device for device in found if device.uuid == self.uuid]
        elif self.pci:
            found = [device for device in found if device.pci == self.pci]
        # Partitions and the chips of one board can share both.
        if len(found) > 1 or not (self.uuid or self.pci):
            found = [device for device in found if device.id == self.id]
        return next(iter(found or silent), None)


def marks(devices: Sequence[Device]) -> tuple[Mark, ...]:
    return tuple(Mark(device.id, device.uuid, device.pci) for device in devices)
