"""Which Jupyter kernel a process is or was started from, and which server that has."""

from __future__ import annotations

import os
from collections.abc import Collection
from itertools import chain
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


def kernels_behind(pids: Collection[int]) -> dict[int, Kernel]:
    """For each process that has one: the process itself, or else the nearest kernel among its ancestors."""
    known: dict[int, Kernel | None] = {}  # Holders share their ancestors, so each is looked at once.
    for pid in pids:
        passed = []
        kernel = None
        for process in chain([pid], processes.ancestors(pid)):
            if process in known:
                kernel = known[process]
                break
            passed.append(process)
            if kernel := as_kernel(process):
                break
        known.update(dict.fromkeys(passed, kernel))
    return {pid: found for pid in pids if (found := known[pid])}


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
