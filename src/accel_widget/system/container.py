"""Whether this process runs in a container or a sandbox."""

from __future__ import annotations

import os

from accel_widget import log, system
from accel_widget.system import pci_bus

# Linux gives its first PID namespace this fixed number (PROC_PID_INIT_INO).
_HOST_PID_NAMESPACE = "pid:[4026531836]"


def in_pid_namespace() -> bool:
    """Whether a PID from a driver may belong to a process that we cannot see."""
    try:
        return os.readlink(system.path("/proc/self/ns/pid")) != _HOST_PID_NAMESPACE
    except OSError:
        log.swallowed()
        return False


def in_gvisor() -> bool:
    """gVisor, the sandbox of Modal and GKE, imitates Linux and always gives this date for its build."""
    version = system.text(system.path("/proc/version")) or ""
    return "Sun Jan 10 15:06:54 PST 2016" in version or "gvisor" in version


def in_sandbox() -> bool:
    """A container that is shown no hardware, as under gVisor. Its user can load no driver."""
    return in_gvisor() or (in_pid_namespace() and not pci_bus.exists())
