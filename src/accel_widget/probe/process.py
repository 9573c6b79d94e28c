"""Exchanges lines with a probe, without ever blocking for long."""

from __future__ import annotations

import json
import os
import select
import sys
import time
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.model import printable
from accel_widget.probe.faults import Cause
from accel_widget.probe.launch import Launch
from accel_widget.probe.wire import GREETING, decode_report
from accel_widget.vendors.readings import DriverReport

if sys.platform == "win32":
    import _winapi
    import msvcrt


class State(Enum):
    """What a probe is doing. Its lines move it on, and so does its silence: see `Child._limit`."""

    BOOTING = auto()  # Python is starting. An early probe has no request yet.
    IDLE = auto()  # Waiting for a request.
    ASKED = auto()  # Yet to acknowledge the request.
    STARTING = auto()  # In a driver that has not started yet.
    SLOW_START = auto()  # The same past the timeout, which is no fault yet.
    IN_DRIVER = auto()  # In a driver that has started, but on no device.
    OVERDUE = auto()  # The driver is reported as hung, but may still answer.
    IN_LIBRARY = auto()  # Starting a library that the reader can do without.
    ON_DEVICE = auto()
    SLOW_DEVICE = auto()  # On a device for more than a moment.


class ProbeRequest(NamedTuple):
    round: int
    # The devices to leave out, by index, and why.
    skip: Mapping[int, Cause]
    timeout: float
    # For a command, as against a live frame: nothing may come from an earlier pass.
    fresh: bool
    options: Mapping[str, Any]


class ProbeProcess:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.last_words = ""  # The last line on its stderr.
        self._partial = b""
        self._report: DriverReport | None = None
        self.state = State.BOOTING
        self.driver_has_started = False  # It has come as far as a device or a report.
        self.heard_at = time.monotonic()
        # The open request, and how far the probe has come with it.
        self.request: ProbeRequest | None = None
        self.device: int | None = None
        self.passed: set[int] = set()
        self.slowest = 0.0

    def fileno(self) -> int:
        return self.launch.answers.fileno()

    @property
    def stderr(self) -> int | None:
        """None once the probe has closed it."""
        return None if self.launch.stderr.closed else self.launch.stderr.fileno()

    def log_stderr(self) -> None:
        if self.stderr is None or not readable([self.stderr], 0):
            return
        if not (data := self.launch.stderr.read(1 << 16)):
            self.launch.stderr.close()
        elif text := data.decode(errors="replace").strip():
            self.last_words = text.rpartition("\n")[2][:200]
            lines = "\n".join(map(printable, text.splitlines()))
            log.debug(f"The {self.launch.vendor.name} probe says:\n{lines}")

    def ask(self, request: ProbeRequest) -> None:
        if self.state is not State.BOOTING:
            self.state = State.ASKED
        self.request, self.heard_at, self.slowest, self.passed = request, time.monotonic(), 0.0, set()
        line = {
            "timeout": request.timeout,
            "skip": list(request.skip),
            "fresh": request.fresh,
            "options": request.options,
            "debug": log.is_enabled(),
        }
        # A dead probe shows as the end of its answers.
        self.launch.requests.write(json.dumps(line).encode() + b"\n")

    def receive(self) -> DriverReport | None:
        """The report, once it is whole. Raises EOFError at the probe's end. Call it only when readable."""
        data = os.read(self.fileno(), 1 << 16)
        if not data:
            raise EOFError
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self.state is State.BOOTING:
            # A preloaded library can print anything before boot.py takes the channel.
            if GREETING not in lines:
                self._partial = self._partial[-2 * len(GREETING) :]
                return None
            lines = lines[lines.index(GREETING) + 1 :]
            self.state = State.STARTING if self.request else State.IDLE
        self.heard_at = time.monotonic()
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:
                raise EOFError from None  # A library has written to the channel, so nothing there is sure.
            if self.device is not None:
                self.passed.add(self.device)
                if self.device >= 0:
                    self.slowest = max(self.slowest, message["after"])
            self.device = message.get("device")
            if "report" in message:
                self.state, self.request, self.driver_has_started = State.IDLE, None, True
                self._report = decode_report(message["report"], self._report, escapes=b"\\" in line)
                return self._report
            if self.device is None:
                self.state = State.IN_DRIVER if self.driver_has_started else State.STARTING
            elif self.device < 0:
                self.state = State.IN_LIBRARY
            else:
                self.state, self.driver_has_started = State.ON_DEVICE, True
        return None

    def end(self) -> None:
        self.log_stderr()
        self.launch.end()


def readable(descriptors: Sequence[int], timeout: float) -> list[int]:
    """Wait for any of some pipes."""
    if sys.platform == "win32":
        # Windows cannot wait on anonymous pipes, only look into them.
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
