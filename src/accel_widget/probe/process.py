"""Exchanges lines with a probe, without ever blocking for long."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.probe.faults import Cause
from accel_widget.probe.launch import Launch
from accel_widget.probe.samples import Pass, Sample
from accel_widget.probe.wire import CREDIT, GREETING, MORE, decode_report, next_beat
from accel_widget.system.waiting import readable
from accel_widget.text.outside import printable
from accel_widget.vendors.readings import DriverReport


class State(Enum):
    """What a probe is doing. Its lines move it on, and so does its silence: see `VendorProbes._limit`."""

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
    # Seconds between the passes that the probe is to make unasked from now on, if any.
    every: float | None = None
    # Whether to sample the host too.
    host: bool = False
    # The run's file, for the samples that the kernel does not read.
    spill: str | None = None


class ProbeProcess:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.last_words = ""  # The last line on its stderr.
        self._partial = b""
        self._report: DriverReport | None = None
        self.state = State.BOOTING
        self.driver_has_started = False  # It has come as far as a device or a report.
        self.has_had_command = False
        self.heard_at = time.monotonic()
        # The open request, and how far the probe has come with it.
        self.request: ProbeRequest | None = None
        self.device: int | None = None
        self.passed: set[int] = set()
        self.slowest = 0.0
        # Of its last pass.
        self.began_at = self._ended_at = 0.0
        self.passes: list[Pass] = []  # For its owner to take.
        self._standing: dict[str, Any] | None = None  # The request that it repeats unasked.
        self._was_written = False  # Whether the open request was, or awaits such a repeat.
        self._credit = CREDIT

    @property
    def repeats(self) -> bool:
        return self._standing is not None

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
            log.debug(f"The {self.launch.role} probe says:\n{lines}")

    def ask(self, request: ProbeRequest) -> None:
        """Where the probe has just made this very pass unasked, that is the answer, and it is not woken."""
        if self.state is State.IDLE:
            self.state = State.ASKED
        now = time.monotonic()
        self.request, self.heard_at, self.slowest, self.passed = request, now, 0.0, set()
        self.has_had_command |= request.fresh
        line = _as_line(request)
        has_begun = request.every and 0 <= now - next_beat(self._ended_at, request.every) < request.every
        self._was_written = request.fresh or line != self._standing or not has_begun
        if self._was_written:
            self._send(line, now=True, fresh=request.fresh)

    def stand_by(self, request: ProbeRequest) -> None:
        """Have it repeat a request from its next beat on, with no answer awaited."""
        self._send(_as_line(request), now=False)

    def repeat_every(self, seconds: float | None) -> None:
        """None stops it."""
        awaits_repeat = self.request and not self._was_written
        if self._standing and self._standing["every"] != seconds and not awaits_repeat:
            self._send(self._standing | {"every": seconds}, now=False)

    def _send(self, line: dict[str, Any], **once: bool) -> None:
        self._standing = line if line["every"] else None
        self._write(json.dumps(line | once).encode())

    def _write(self, line: bytes) -> None:
        self._credit = CREDIT
        self.launch.requests.write(line + b"\n")  # A dead probe shows as the end of its answers.

    def receive(self) -> DriverReport | None:
        """The answer, once it is whole. Raises EOFError at the probe's end. Call it only when readable."""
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
        self.heard_at, answer = time.monotonic(), None
        self._credit -= len(data)
        if self.repeats and self._credit < CREDIT / 4:
            self._write(MORE)
        text = b",".join(lines)
        try:
            messages = json.loads(b"[%b]" % text)
        except ValueError:
            raise EOFError from None  # A library has written to the channel, so nothing there is sure.
        for message in messages:
            if self.device is not None:
                self.passed.add(self.device)
                if self.device >= 0:
                    self.slowest = max(self.slowest, message["after"])
            self.device = message.get("device")
            if "report" in message:
                report = self._take_report(message, escapes=b"\\" in text)
                if self.request and (message["asked"] or not self._was_written):
                    self.request, answer = None, report
                self.state = State.ASKED if self.request else State.IDLE
                self.driver_has_started = True
            elif self.device is None:
                self.state = State.IN_DRIVER if self.driver_has_started else State.STARTING
            elif self.device < 0:
                self.state = State.IN_LIBRARY
            else:
                self.state, self.driver_has_started = State.ON_DEVICE, True
        return answer

    def _take_report(self, message: dict[str, Any], *, escapes: bool) -> DriverReport:
        self._report = decode_report(message["report"], self._report, escapes=escapes)
        self.began_at, self._ended_at = message["times"]
        others = list(map(Sample._make, message["samples"]))
        self.passes.append(Pass(self._report, self.began_at, self._ended_at, others))
        return self._report

    def end(self) -> None:
        self.log_stderr()
        self.launch.end()


def _as_line(request: ProbeRequest) -> dict[str, Any]:
    return {
        "timeout": request.timeout,
        "skip": list(request.skip),
        "options": request.options,
        "every": request.every,
        "host": request.host,
        "spill": request.spill,
        "debug": log.is_enabled(),
    }
