"""Puts a name, a user and a notebook to a PID."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from accel_widget import log
from accel_widget.model import Holder, changed
from accel_widget.system import processes, recent

T = TypeVar("T")

# Jupyter's server puts the notebook's path there.
_SESSION = "JPY_SESSION_NAME"
_MOST_KNOWN = 2000


class Holders:
    def __init__(self, kernel: int) -> None:
        self.kernel = kernel
        # By PID, with the line of /proc that it had then.
        self._known: dict[int, tuple[processes.Stat, Holder]] = {}

    def describe(self, pid: int, memory: int | None) -> Holder:
        holder = recent.cached(("holder", pid), lambda: self._inspect(pid))
        return changed(holder or Holder(pid), memory=memory)

    def _inspect(self, pid: int) -> Holder | None:
        if sys.platform != "linux":
            return _from_psutil(pid, self.kernel)
        if (stat := processes.stat(pid)) is None:
            return None
        if len(self._known) > _MOST_KNOWN:
            self._known.clear()
        if not (recent.is_live() and pid in self._known and self._known[pid][0] == stat):
            self._known[pid] = stat, _from_proc(pid, stat)
        return changed(self._known[pid][1], own=pid == self.kernel or _descends(stat.parent, self.kernel))


def _notebook(session: str) -> str | None:
    return os.path.basename(session) if session.endswith(".ipynb") else None


def _script(name: str | None, arguments: Sequence[str]) -> str | None:
    """A script that was run by itself has given the process its name. A kernel's says nothing of use."""
    script = None if processes.connection_file(arguments) else processes.script(arguments)
    return None if script and name == script[: processes.LONGEST_NAME] else script


def _from_proc(pid: int, stat: processes.Stat) -> Holder:
    """Without psutil, whose import alone is a seventh of the probe's start."""
    arguments = processes.arguments(pid)
    name = processes.program(stat.name, arguments)
    uid = processes.status_field(pid, "Uid")
    # Root can read another user's notebook and arguments too, but they are not ours to publish.
    is_mine = uid == os.getuid()
    notebook = _notebook(processes.variable(pid, _SESSION) or "") if is_mine else None
    is_kernel = processes.connection_file(arguments) is not None and not stat.is_fork
    return Holder(
        pid,
        name=name,
        user=None if uid is None else recent.cached(("user", uid), lambda: _user(uid)),
        started=processes.started(stat),
        notebook=notebook,
        script=_script(name, arguments) if is_mine else None,
        child=notebook is not None and (not is_kernel or _has_inherited_name(pid)),
    )


def _has_inherited_name(kernel: int) -> bool:
    """As a kernel has that a notebook runs through papermill: what launched it has that name too."""
    launcher = processes.variable(kernel, "JPY_PARENT_PID") or ""
    name = processes.variable(kernel, _SESSION)
    return launcher.isdecimal() and processes.variable(int(launcher), _SESSION) == name


def _descends(pid: int, kernel: int) -> bool:
    """Holders share their ancestors, so the answer is kept for each parent."""
    return pid == kernel or recent.cached(("descends", pid), lambda: kernel in processes.ancestors(pid))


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
    name = attempt(process.name)
    user = attempt(process.username)
    arguments = attempt(process.cmdline) or []
    name = name and processes.program(name, ())
    is_mine = user is not None and user == attempt(psutil.Process().username)
    notebook = _notebook((attempt(process.environ) or {}).get(_SESSION, "")) if is_mine else None
    return Holder(
        pid,
        name=name,
        user=user,
        started=attempt(process.create_time),
        notebook=notebook,
        own=_descends(pid, kernel),
        script=_script(name, arguments) if is_mine else None,
        child=notebook is not None and processes.connection_file(arguments) is None,
    )
