"""Starts and ends a probe, or another child of ours. It imports little, as the first answer waits for it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO

from accel_widget import log
from accel_widget.system import installation
from accel_widget.text.host import current_host
from accel_widget.vendors import VENDORS

_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")
_KEPT_PYTHON_VARIABLES = ("PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE")
# A process that is forked while a probe starts would inherit the pipe on which Popen learns of the start,
# and Popen would wait until that process ends. So a fork waits for the start, which takes a millisecond.
_launch_lock = threading.RLock()
# Our ends of the pipes of every probe, for a forked child to close.
_open_pipes: set[IO[bytes]] = set()


def _after_fork_in_child() -> None:
    while _open_pipes:
        _open_pipes.pop().close()
    _launch_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_launch_lock.acquire, after_in_parent=_launch_lock.release, after_in_child=_after_fork_in_child
    )


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        log.swallowed()
        return ""  # It has been deleted.


_FIRST_FOLDER = _working_folder()


def import_paths() -> list[str]:
    """Wherever the kernel finds packages, except the notebook's folder with its stray json.py."""
    notebook = os.path.dirname(os.environ.get("JPY_SESSION_NAME", ""))
    unsafe = {os.path.realpath(f) for f in (_FIRST_FOLDER, _working_folder(), notebook) if os.path.isabs(f)}
    paths = [os.path.join(_working_folder(), entry) for entry in sys.path if isinstance(entry, str)]
    return [
        entry
        for entry in paths
        if os.path.isabs(entry) and (os.path.realpath(entry) not in unsafe or entry.endswith("-packages"))
    ]


_watched: int | None = None


def watch_instead(pid: int) -> None:
    """Have this process's probes take that one for the kernel, as a job's recorder does."""
    global _watched
    _watched = pid


def _command(role: str) -> tuple[list[str], dict[str, str]]:
    masks = VENDORS[role].variables if role in VENDORS else ()
    environment = {
        name: value
        for name, value in os.environ.copy().items()
        if name not in masks and (not name.startswith("PYTHON") or name in _KEPT_PYTHON_VARIABLES)
    }
    return [
        sys.executable,
        "-S",
        _BOOT,
        role,
        str(_watched or os.getpid()),
        current_host(),
        *import_paths(),
    ], environment


def _folder_times() -> dict[str, int]:
    """A process remembers that a folder of modules or of libraries was missing, and what it had imported."""
    times = {}
    for folder in (*import_paths(), *os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        with log.suppress(OSError):
            times[folder] = os.stat(folder).st_mtime_ns
    return times


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """A child inherits that, and so outlasts an Interrupt or a shutdown that comes while it starts."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Launch:
    def __init__(self, role: str, *, stays_in_our_group: bool = False) -> None:
        """`role` is a vendor's name, or a module that has `serve`, as in "runs.writer"."""
        self.role = role
        command, environment = _command(role)
        self._launched_with = command, environment, _folder_times()
        with _launch_lock, _signals_blocked() if stays_in_our_group else contextlib.nullcontext():
            # We keep the reading end too: a write to a dead probe then raises no SIGPIPE, which would kill
            # a kernel whose user has set that signal to its default.
            reading, writing = os.pipe()
            self.requests = open(writing, "wb", buffering=0)  # noqa: SIM115 - until the probe ends
            self._pipes: list[IO[bytes]] = [self.requests, open(reading, "rb", buffering=0)]  # noqa: SIM115
            try:
                self._popen = subprocess.Popen(
                    command,
                    stdin=reading,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,  # An inherited stderr would show up in a cell.
                    bufsize=0,
                    env=environment,
                    # Interrupt goes to the kernel's whole process group.
                    start_new_session=not stays_in_our_group,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            except OSError:
                self.close_pipes()
                raise
            assert self._popen.stdout is not None
            assert self._popen.stderr is not None
            self.answers, self.stderr = self._popen.stdout, self._popen.stderr
            self._pipes += [self.answers, self.stderr]
            _open_pipes.update(self._pipes)

    @property
    def is_outdated(self) -> bool:
        """Whether it would be started otherwise now, as after a %env or an install."""
        return self._launched_with != (*_command(self.role), _folder_times()) or installation.has_changed()

    @property
    def status(self) -> int | None:
        """None while it lives, which after `end` means that it is stuck in the driver."""
        return self._popen.poll()

    def wait(self) -> None:
        self._popen.wait()

    def end(self) -> None:
        if self.answers.closed:
            return
        with log.suppress(OSError):
            if sys.platform == "win32":
                self._popen.kill()
            else:
                os.killpg(self._popen.pid, signal.SIGKILL)
        self.close_pipes()
        with log.suppress(subprocess.TimeoutExpired):
            self._popen.wait(0.5)

    def close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.close()
            _open_pipes.discard(pipe)


# By the name of each vendor that is present. None where it failed, which the first question will report.
EarlyProbes = dict[str, Launch | None]


@contextlib.contextmanager
def early_probes() -> Iterator[EarlyProbes]:
    """Let the probes import while this process does. They call no driver until they are asked.

    `Supervisor.adopt` takes out those that it wants. The rest are ended, as after an Interrupt.
    """
    probes: EarlyProbes = {}
    try:
        for name, vendor in VENDORS.items():
            if vendor.present():
                probes[name] = None
                with log.suppress(OSError):
                    probes[name] = Launch(name)
        yield probes
    finally:
        for launch in filter(None, probes.values()):
            launch.end()
