"""What the operating system shows of the hardware, without any vendor library."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from accel_widget import log
from accel_widget.model import Memory

_LIBRARY_FOLDERS = (
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib/wsl/lib",
)
# Linux gives its first PID namespace this fixed number (PROC_PID_INIT_INO).
_HOST_PID_NAMESPACE = "pid:[4026531836]"


def path(absolute: str) -> Path:
    """A system path, under the tree that the tests put in place of the real one."""
    return _parsed(os.environ.get("ACCEL_WIDGET_TEST_ROOT", "") + absolute)


# Frames ask for the same few paths again and again, and parsing one costs more than reading the file.
_parsed = functools.lru_cache(256)(Path)


def text(file: Path) -> str | None:
    try:
        descriptor = os.open(file, os.O_RDONLY)  # A third of the system calls of open().
        try:
            data = b"".join(iter(lambda: os.read(descriptor, 1 << 14), b""))
        finally:
            os.close(descriptor)
    except OSError:
        log.swallowed()
        return None
    return data.decode(errors="replace").replace("\r\n", "\n").strip("\0 \t\r\n")


def number(file: Path) -> int | None:
    try:
        return int(text(file) or "")
    except ValueError:
        log.swallowed()
        return None


def entries(folder: Path, pattern: str = ".*") -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if re.fullmatch(pattern, name)]
    except OSError:
        log.swallowed()
        return []


def pci_functions(vendor_id: str) -> list[Path]:
    return [item for item in entries(path("/sys/bus/pci/devices")) if text(item / "vendor") == vendor_id]


def pci_address(spelling: str | None) -> str | None:
    """An address as sysfs spells it. NVML pads the domain to eight digits and uses capitals."""
    match = re.fullmatch(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (spelling or "").lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None


def has_library(name: str) -> bool:
    """Whether the loader would find a library. Nothing is loaded."""
    folders = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders += [path(folder) for folder in _LIBRARY_FOLDERS]
    if any(os.path.exists(folder / name) for folder in folders):
        return True
    return f"/{name}\0" in (text(path("/etc/ld.so.cache")) or "")


def in_pid_namespace() -> bool:
    """Whether a PID from a driver may belong to a process that we cannot see."""
    try:
        return os.readlink(path("/proc/self/ns/pid")) != _HOST_PID_NAMESPACE
    except OSError:
        log.swallowed()
        return False


def in_gvisor() -> bool:
    """gVisor, the sandbox of Modal and GKE, imitates Linux and always gives this date for its build."""
    version = text(path("/proc/version")) or ""
    return "Sun Jan 10 15:06:54 PST 2016" in version or "gvisor" in version


def has_pci_bus() -> bool:
    return bool(entries(path("/sys/bus/pci/devices")))


def in_sandbox() -> bool:
    """A container that is shown no hardware, as under gVisor. Its user can load no driver."""
    return in_gvisor() or (in_pid_namespace() and not has_pci_bus())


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


def process_field(pid: int, name: str) -> int | None:
    match = re.search(rf"^{name}:\s*(\d+)", text(Path(f"/proc/{pid}/status")) or "", re.M)
    return int(match[1]) if match else None


def is_other_process(pid: int) -> bool:
    """/proc also answers for a thread's id, with its process's descriptors."""
    return pid != os.getpid() and process_field(pid, "Tgid") == pid


def system_memory() -> Memory:
    """The machine's RAM, whatever limit this container has."""
    found = dict(re.findall(r"Mem(Total|Available): +(\d+) kB", text(path("/proc/meminfo")) or ""))
    if len(found) == 2:
        total, free = int(found["Total"]) * 1024, int(found["Available"]) * 1024
    else:
        try:
            import psutil

            memory = psutil.virtual_memory()
        except OSError:  # No descriptor is left.
            log.swallowed()
            return Memory()
        total, free = memory.total, memory.available
    return Memory(total, total - free, free)
