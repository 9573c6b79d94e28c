"""Which processes may never be stopped."""

from __future__ import annotations

import os

from accel_widget import log
from accel_widget.holders.suspects import is_display_server
from accel_widget.system import processes
from accel_widget.text.host import the_kernel, this_kernel


def why_not_to_stop(pid: int) -> str | None:
    """Completes "It is not stopped, since"."""
    stat = processes.stat(pid)
    if pid == os.getpid():
        return f"it is {this_kernel()}. To release its memory, free it or restart {the_kernel()}"
    if stat is None:
        return "it has ended"
    if not processes.is_mine(pid):
        return "it is another user's"
    if pid in processes.ancestors(os.getpid()):
        return "this process was started from it, and would end with it"
    if is_display_server(stat.name):
        return "it is a display server, and the desktop would end with it"
    if stat.name.startswith("nvidia-cuda-mps"):
        return "it is the MPS server, and every job that shares the GPU through it would fail"
    if stat.is_zombie:
        return "it has already ended. A child of it may keep its memory; if none does, only a reboot helps"
    if not _shares_our_pids(pid):
        return "it is in another container. Stop it from there"
    return None


def _shares_our_pids(pid: int) -> bool:
    with log.suppress(OSError):
        # A container can be given its host's /proc, whose numbers then are not those that a signal takes.
        is_our_proc = os.readlink("/proc/self") == str(os.getpid())
        return is_our_proc and os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
    return False
