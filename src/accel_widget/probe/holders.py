"""Puts a name, a user and a notebook to a PID."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from accel_widget import log
from accel_widget.model import Holder
from accel_widget.vendors import recent, system

T = TypeVar("T")

# Jupyter's server puts the notebook's path there. Only the process's owner can read it.
_SESSION = "JPY_SESSION_NAME"
_LONGEST_NAME = 15  # Linux cuts the rest off.


class Holders:
    def __init__(self, kernel: int) -> None:
        self._kernel = kernel

    def describe(self, pid: int, memory: int | None) -> Holder:
        look = _from_proc if sys.platform == "linux" else _from_psutil
        holder = recent.answer(("holder", pid), lambda: look(pid, self._kernel))
        return replace(holder or Holder(pid), memory=memory)


def _notebook(session: str) -> str | None:
    return os.path.basename(session) if session.endswith(".ipynb") else None


def _from_proc(pid: int, kernel: int) -> Holder | None:
    """Without psutil, whose import alone is a seventh of the probe's start."""
    status = _status(pid)
    if status is None:
        return None
    name, parent, ticks = status
    if len(name) >= _LONGEST_NAME:
        program = os.path.basename((system.text(Path(f"/proc/{pid}/cmdline")) or "").partition("\0")[0])
        name = program if program.startswith(name) else name
    uid = system.process_field(pid, "Uid")
    session = re.search(rf"(?:^|\0){_SESSION}=([^\0]*)", system.text(Path(f"/proc/{pid}/environ")) or "")
    boot = recent.answer("boot time", _boot_time)
    return Holder(
        pid,
        name=name,
        user=None if uid is None else recent.answer(("user", uid), lambda: _user(uid)),
        started=None if boot is None else boot + ticks / os.sysconf("SC_CLK_TCK"),
        notebook=_notebook(session[1]) if session else None,
        own=pid == kernel or _descends(parent, kernel),
    )


def _status(pid: int) -> tuple[str, int, int] | None:
    """The name, the parent, and the start in clock ticks since boot. The name may hold any character."""
    head, _, tail = (system.text(Path(f"/proc/{pid}/stat")) or "").rpartition(")")
    fields = tail.split()
    return (head.partition("(")[2], int(fields[1]), int(fields[19])) if len(fields) > 19 else None


def _descends(pid: int, kernel: int) -> bool:
    seen = {0}
    while pid != kernel and pid not in seen:
        seen.add(pid)
        pid = _parent(pid)
    return pid == kernel


def _parent(pid: int) -> int:
    status = recent.answer(("status", pid), lambda: _status(pid))
    return status[1] if status else 0


def _boot_time() -> int | None:
    match = re.search(r"^btime (\d+)", system.text(Path("/proc/stat")) or "", re.M)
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
        own=kernel in (pid, *(parent.pid for parent in attempt(process.parents) or ())),
    )
