"""Puts a name, a user and a notebook to a PID."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import TypeVar

from accel_widget import log, system
from accel_widget.model import Holder, changed
from accel_widget.system import processes, recent

T = TypeVar("T")

# Jupyter's server puts the notebook's path there. Only the process's owner can read it.
_SESSION = "JPY_SESSION_NAME"
_LONGEST_NAME = 15  # Linux cuts the rest off.
_MOST_KNOWN = 2000


class Holders:
    def __init__(self, kernel: int) -> None:
        self._kernel = kernel
        # By PID, with the line of /proc that it had then.
        self._known: dict[int, tuple[processes.Stat, Holder]] = {}

    def describe(self, pid: int, memory: int | None) -> Holder:
        holder = recent.answer(("holder", pid), lambda: self._look(pid))
        return changed(holder or Holder(pid), memory=memory)

    def _look(self, pid: int) -> Holder | None:
        if sys.platform != "linux":
            return _from_psutil(pid, self._kernel)
        if (stat := processes.stat(pid)) is None:
            return None
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        if not (recent.is_live() and pid in self._known and self._known[pid][0] == stat):
            self._known[pid] = stat, _from_proc(pid, stat)
        return changed(self._known[pid][1], own=pid == self._kernel or _descends(stat.parent, self._kernel))


def _notebook(session: str) -> str | None:
    return os.path.basename(session) if session.endswith(".ipynb") else None


def _from_proc(pid: int, stat: processes.Stat) -> Holder:
    """Without psutil, whose import alone is a seventh of the probe's start."""
    name = stat.name
    if len(name) >= _LONGEST_NAME:
        program = os.path.basename((system.text(f"/proc/{pid}/cmdline") or "").partition("\0")[0])
        name = program if program.startswith(name) else name
    uid = processes.status_field(pid, "Uid")
    session = re.search(rf"(?:^|\0){_SESSION}=([^\0]*)", system.text(f"/proc/{pid}/environ") or "")
    boot = recent.answer("boot time", _boot_time)
    return Holder(
        pid,
        name=name,
        user=None if uid is None else recent.answer(("user", uid), lambda: _user(uid)),
        started=None if boot is None else boot + stat.start / os.sysconf("SC_CLK_TCK"),
        notebook=_notebook(session[1]) if session else None,
    )


def _descends(pid: int, kernel: int) -> bool:
    """Holders share their ancestors, so the answer is kept for each parent."""
    return pid == kernel or recent.answer(("descends", pid), lambda: kernel in processes.ancestors(pid))


def _boot_time() -> int | None:
    match = re.search(r"^btime (\d+)", system.text("/proc/stat") or "", re.M)
    return int(match[1]) if match else None


def _user(uid: int) -> str:
    import pwd

    with log.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _from_psutil(pid: int, kernel: int) -> Holder | None:
    import psutil

    def attempt(read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (psutil.Error, OSError, ValueError, OverflowError):
            log.swallowed()
            return None

    process = attempt(lambda: psutil.Process(pid))
    if process is None:
        return None
    return Holder(
        pid,
        name=attempt(process.name),
        user=attempt(process.username),
        started=attempt(process.create_time),
        notebook=_notebook((attempt(process.environ) or {}).get(_SESSION, "")),
        own=_descends(pid, kernel),
    )
