"""What stays the same about a kernel when it restarts, and about a device when it is renumbered."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from accel_widget.model import Device
from accel_widget.system import processes
from accel_widget.text.host import running_shell
from accel_widget.text.outside import printable

_SERVER_KERNEL = r"kernel-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.json"
# VS Code names a new connection file for each process that it starts.
_VS_CODE_KERNEL = r"kernel-v\d.*"


def _vs_code_notebook() -> str | None:
    path = getattr(running_shell(), "user_ns", {}).get("__vsc_ipynb_file__")
    return path if isinstance(path, str) else None


def _connection_file() -> str:
    application = getattr(getattr(running_shell(), "kernel", None), "parent", None)
    return str(getattr(application, "connection_file", ""))


def _is_passing(file: str) -> bool:
    """Whether the next process gets another file. A kernel that nobody manages names it after its PID."""
    return bool(re.fullmatch(rf"{_VS_CODE_KERNEL}|kernel-{os.getpid()}\.json", os.path.basename(file)))


def launcher_pid() -> int | None:
    pid = os.environ.get("JPY_PARENT_PID", "")
    return int(pid) if pid.isdecimal() else None


def kernel_key() -> str | None:
    """A name that a restart keeps and that a new kernel does not share. None if there is none."""
    file = _connection_file()
    if match := re.fullmatch(_SERVER_KERNEL, os.path.basename(file)):
        return match[1]
    if not file or not (anchor := _vs_code_notebook() or (None if _is_passing(file) else file)):
        return None
    launcher = launcher_pid()
    # On Windows, a virtual environment's python.exe stands between a kernel and what launched it.
    parent = launcher if os.name == "nt" and launcher is not None else os.getppid()
    if (birth := processes.birth(parent)) is None:
        return None
    import hashlib  # It loads OpenSSL, which most kernels and the command line do without.

    return hashlib.sha256(os.fsencode(f"{anchor} {parent} {birth}")).hexdigest()[:32]


class Launcher(NamedTuple):
    """The process that restarts a kernel. It keeps the connection file until it shuts the kernel down."""

    pid: int
    birth: int
    connection_file: str

    def has_kernel(self) -> bool:
        return os.path.exists(self.connection_file) and processes.birth(self.pid) == self.birth


def launcher() -> Launcher | None:
    file = _connection_file()
    pid = launcher_pid()
    if not file or _is_passing(file) or pid is None or (birth := processes.birth(pid)) is None:
        return None
    # ipykernel has the name as it was given, and may have found the file in Jupyter's runtime folder.
    return Launcher(pid, birth, str(running_shell().kernel.parent.abs_connection_file))


def is_in_vs_code() -> bool:
    return re.fullmatch(_VS_CODE_KERNEL, os.path.basename(_connection_file())) is not None


def notebook_path() -> str | None:
    path = _vs_code_notebook() or os.environ.get("JPY_SESSION_NAME", "")
    return path if path.endswith(".ipynb") else None


def notebook_name() -> str | None:
    path = notebook_path()
    return path and printable(os.path.basename(path))


class DeviceIdentity(NamedTuple):
    """A device, as a kernel's record names it."""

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


def identities(devices: Sequence[Device]) -> tuple[DeviceIdentity, ...]:
    return tuple(DeviceIdentity(device.id, device.uuid, device.pci) for device in devices)
