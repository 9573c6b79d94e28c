"""Starts a probe, exchanges lines with it and ends it, without ever blocking for long."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from accel_widget import log
from accel_widget.model import printable
from accel_widget.probe.faults import Cause
from accel_widget.probe.wire import GREETING, decode_report
from accel_widget.system import installation
from accel_widget.vendors import present_vendors
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import Vendor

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


@dataclass(frozen=True)
class ProbeRequest:
    round: int
    # The devices to leave out, by index, and why.
    skip: Mapping[int, Cause]
    timeout: float
    # For a command, as against a live frame: nothing may come from an earlier pass.
    fresh: bool
    options: Mapping[str, Any]


def _launch(vendor: Vendor) -> tuple[list[str], dict[str, str]]:
    environment = {
        name: value
        for name, value in os.environ.copy().items()
        if name not in vendor.variables and (not name.startswith("PYTHON") or name in _KEPT_PYTHON_VARIABLES)
    }
    return [sys.executable, "-S", _BOOT, vendor.name, str(os.getpid()), *import_paths()], environment


class ProbeProcess:
    def __init__(self, vendor: Vendor) -> None:
        self._vendor, self._has_been_asked = vendor, False
        self._launched_with = command, environment = _launch(vendor)
        with _launch_lock:
            # We keep the reading end too: a write to a dead probe then raises no SIGPIPE, which would kill
            # a kernel whose user has set that signal to its default.
            reading, writing = os.pipe()
            self._requests = open(writing, "wb", buffering=0)  # noqa: SIM115 - until the probe ends
            self._pipes: list[IO[bytes]] = [self._requests, open(reading, "rb", buffering=0)]  # noqa: SIM115
            try:
                self._popen = subprocess.Popen(
                    command,
                    stdin=reading,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,  # An inherited stderr would show up in a cell.
                    bufsize=0,
                    env=environment,
                    # Interrupt goes to the kernel's whole process group.
                    start_new_session=True,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            except OSError:
                self._close_pipes()
                raise
            assert self._popen.stdout is not None
            assert self._popen.stderr is not None
            self._answers, self._stderr = self._popen.stdout, self._popen.stderr
            self._pipes += [self._answers, self._stderr]
            _open_pipes.update(self._pipes)
        self.last_words = ""  # The last line on its stderr.
        self._partial = b""
        self.booting = True
        self.starting = True  # The driver has yet to come as far as a device or a report.
        self.heard_at = time.monotonic()
        # The open request, and how far the probe has come with it.
        self.request: ProbeRequest | None = None
        self.begun = False
        self.device: int | None = None
        self.stalled = False  # It has been slow over its present step, and that has been acted on.
        self.passed: set[int] = set()
        self.slowest = 0.0

    @property
    def is_outdated(self) -> bool:
        """Whether it was started early, and would be started otherwise now, as after a %env."""
        return not self._has_been_asked and (
            self._launched_with != _launch(self._vendor) or installation.has_changed()
        )

    def fileno(self) -> int:
        return self._answers.fileno()

    @property
    def stderr(self) -> int | None:
        """None once the probe has closed it."""
        return None if self._stderr.closed else self._stderr.fileno()

    def log_stderr(self) -> None:
        if self.stderr is None or not readable([self.stderr], 0):
            return
        if not (data := self._stderr.read(1 << 16)):
            self._stderr.close()
        elif text := data.decode(errors="replace").strip():
            self.last_words = text.rpartition("\n")[2][:200]
            log.debug(f"The {self._vendor.name} probe says:\n" + "\n".join(map(printable, text.splitlines())))

    @property
    def on_device(self) -> bool:
        """Whether it is reading a device, as against starting a library."""
        return self.device is not None and self.device >= 0

    def ask(self, request: ProbeRequest) -> None:
        self.request, self.heard_at, self._has_been_asked = request, time.monotonic(), True
        self.begun, self.slowest, self.passed = False, 0.0, set()
        line = {
            "timeout": request.timeout,
            "skip": list(request.skip),
            "fresh": request.fresh,
            "options": request.options,
            "debug": log.is_enabled(),
        }
        # A dead probe shows as the end of its answers.
        self._requests.write(json.dumps(line).encode() + b"\n")

    def receive(self) -> DriverReport | None:
        """The report, once it is whole. Raises EOFError at the probe's end. Call it only when readable."""
        data = os.read(self.fileno(), 1 << 16)
        if not data:
            raise EOFError
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self.booting:
            # A preloaded library can print anything before boot.py takes the channel.
            if GREETING not in lines:
                self._partial = self._partial[-2 * len(GREETING) :]
                return None
            lines, self.booting, self.begun = lines[lines.index(GREETING) + 1 :], False, True
        self.heard_at = time.monotonic()
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:
                raise EOFError from None  # A library has written to the channel, so nothing there is sure.
            if self.device is not None:
                self.passed.add(self.device)
            if self.on_device:
                self.slowest = max(self.slowest, message["after"])
            self.device, self.begun, self.stalled = message.get("device"), True, False
            if self.on_device or "report" in message:
                self.starting = False
            if "report" in message:
                self.request = None
                return decode_report(message["report"], escapes=b"\\" in line)
        return None

    def end(self) -> None:
        if self._answers.closed:
            return
        with log.suppress(OSError):
            if sys.platform == "win32":
                self._popen.kill()
            else:
                os.killpg(self._popen.pid, signal.SIGKILL)
        self.log_stderr()
        self._close_pipes()
        with log.suppress(subprocess.TimeoutExpired):
            self._popen.wait(0.5)

    def _close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.close()
            _open_pipes.discard(pipe)

    @property
    def status(self) -> int | None:
        """None while it lives, which after `end` means that it is stuck in the driver."""
        return self._popen.poll()


# For each vendor that is present. None where it could not be started, which the first question will report.
EarlyProbes = Mapping[Vendor, ProbeProcess | None]


def start_early() -> EarlyProbes:
    """Let the probes import while this process does. They call no driver until they are asked."""
    probes: dict[Vendor, ProbeProcess | None] = dict.fromkeys(present_vendors())
    for vendor in probes:
        with log.suppress(OSError):
            probes[vendor] = ProbeProcess(vendor)
    return probes


def readable(descriptors: Sequence[int], timeout: float) -> list[int]:
    """Wait for any of some pipes."""
    if sys.platform == "win32":
        # Windows cannot wait on anonymous pipes, only look into them.
        import _winapi
        import msvcrt

        def ready(descriptor: int) -> bool:
            try:
                return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0])
            except OSError:
                log.swallowed()
                return True

        deadline = time.monotonic() + timeout
        while not (found := [d for d in descriptors if ready(d)]) and time.monotonic() < deadline:
            time.sleep(0.02)
        return found
    poll = select.poll()  # Unlike select.select, it takes descriptors above 1023.
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poll.poll(max(timeout, 0) * 1000)]
