"""Exchanges lines with a probe, without ever blocking for long."""

from __future__ import annotations

import json
import os
import select
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.model import printable
from accel_widget.probe.faults import Cause
from accel_widget.probe.launch import Launch
from accel_widget.probe.wire import GREETING, decode_report
from accel_widget.vendors.readings import DriverReport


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
        self.was_asked = False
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
            log.debug(
                f"The {self.launch.vendor.name} probe says:\n" + "\n".join(map(printable, text.splitlines()))
            )

    @property
    def on_device(self) -> bool:
        """Whether it is reading a device, as against starting a library."""
        return self.device is not None and self.device >= 0

    def ask(self, request: ProbeRequest) -> None:
        self.request, self.heard_at, self.was_asked = request, time.monotonic(), True
        self.begun, self.slowest, self.passed = False, 0.0, set()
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
                self._report = decode_report(message["report"], self._report, escapes=b"\\" in line)
                return self._report
        return None

    def end(self) -> None:
        self.log_stderr()
        self.launch.end()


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
