"""Which Jupyter kernel a process is or was started from, and which server that has."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from accel_widget import log
from accel_widget.system import processes


class Kernel(NamedTuple):
    connection_file: str
    # The running processes that can be its server, nearest first.
    launchers: tuple[int, ...]

    @property
    def id(self) -> str:
        return os.path.basename(self.connection_file).removeprefix("kernel-").removesuffix(".json")


def as_kernel(pid: int) -> Kernel | None:
    """None for another user's, and for a worker that has only a kernel's command line, through a fork."""
    file = processes.connection_file(processes.arguments(pid))
    if file is None or (stat := processes.stat(pid)) is None or stat.is_fork or not processes.is_mine(pid):
        return None
    return Kernel(file, tuple(processes.ancestors(pid)))


def kernel_behind(pid: int, as_kernel: Callable[[int], Kernel | None] = as_kernel) -> Kernel | None:
    """The process itself, or else the nearest kernel among its ancestors."""
    return as_kernel(pid) or next(filter(None, map(as_kernel, processes.ancestors(pid))), None)


class Server(NamedTuple):
    pid: int
    # Where it has written its address and its token.
    file: str


def server_of(kernel: Kernel) -> Server | None:
    """A server writes its file beside those of its kernels. One that another user could write is not used."""
    for pid in kernel.launchers:
        for name in (f"jpserver-{pid}.json", f"nbserver-{pid}.json"):
            file = os.path.join(os.path.dirname(kernel.connection_file), name)
            if os.path.isabs(file) and os.path.isfile(file):
                with log.suppress(OSError):
                    facts = os.stat(file)
                    if facts.st_uid == os.getuid() and not facts.st_mode & 0o022:
                        return Server(pid, file)
    return None
