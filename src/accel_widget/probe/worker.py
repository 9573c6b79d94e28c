"""The probe's loop: a request on each line of stdin, a report for each request."""

from __future__ import annotations

import gc
import importlib
import json
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from accel_widget import log
from accel_widget.model import Finding, Holder
from accel_widget.probe.holders import Holders
from accel_widget.probe.wire import GREETING, encode_report
from accel_widget.system import recent
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import Vendor

if sys.platform == "win32":
    import psutil
else:
    import resource

_encode = json.JSONEncoder(default=vars, separators=(",", ":")).encode


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._file = open(descriptor, "wb")  # noqa: SIM115 - open for the probe's whole life
        self._sent_at = time.monotonic()
        self._last: DriverReport | None = None
        # The line break ends whatever a preloaded library printed before boot.py took the channel.
        self._write(b"\n" + GREETING)

    def announce(self, index: int | None) -> None:
        self._send("device", "null" if index is None else str(index))

    def report(self, report: DriverReport) -> None:
        self._send("report", _encode(encode_report(report, self._last)))
        self._last = report

    def _send(self, key: str, as_json: str) -> None:
        """`after` is timed here, because the kernel may come to read many lines at once."""
        self._write(f'{{"{key}":{as_json},"after":{time.monotonic() - self._sent_at:.3f}}}'.encode())
        self._sent_at = time.monotonic()

    def _write(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._file.flush()


class _Pass:
    def __init__(self, channel: _Channel, holders: Holders, request: Mapping[str, Any]) -> None:
        self._channel, self._holders, self._skip = channel, holders, request["skip"]
        self.timeout: float = request["timeout"]
        self.options: Mapping[str, Any] = request["options"]

    def enter(self, index: int | None) -> bool:
        allowed = index not in self._skip
        self._channel.announce(index if allowed else None)
        return allowed

    def holder(self, pid: int, memory: int | None) -> Holder:
        return self._holders.describe(pid, memory)


def serve(name: str, kernel: int, answers: int) -> NoReturn:
    threading.Thread(target=_watch, args=(kernel,), daemon=True).start()
    try:
        _forbid_core_files()
        _reset_signals()
        vendor = VENDORS[name]
        with log.suppress(Exception):  # A reader that cannot be imported is each report's finding.
            importlib.import_module(f"accel_widget.vendors.{name}.read")
        channel, holders = _Channel(answers), Holders(kernel)
        for line in sys.stdin:
            request = json.loads(line)
            log.copy_to_stderr(request["debug"])
            channel.announce(None)  # Tells a silent driver from a probe that was stopped.
            recent.begin_pass(live=not request["fresh"])
            try:
                channel.report(vendor.reader.read(_Pass(channel, holders, request)))
            except Exception as error:
                log.swallowed()
                channel.report(DriverReport(vendor.name, findings=(_failure(vendor, error),)))
            gc.enable()
    except Exception:
        sys.excepthook(*sys.exc_info())  # _leave() gives Python no time to.
        raise
    finally:
        _leave()


def _forbid_core_files() -> None:
    """A driver that crashes at each retry would leave them in the notebook's folder."""
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _reset_signals() -> None:
    """Blocked and ignored signals are inherited. With SIGCHLD ignored, every tool would seem to succeed."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _failure(vendor: Vendor, error: Exception) -> Finding:
    return Finding(
        f"{vendor.name}.probe-failed",
        "error",
        f"Reading the {vendor.title} devices failed: {type(error).__name__}: {error}",
        "Reinstall accel-widget with its dependencies. If that does not help, report this message.",
    )


def _watch(kernel: int) -> None:
    """End with the kernel. The end of stdin is not enough: its forked workers may hold the pipe open."""
    if sys.platform == "win32":
        while psutil.pid_exists(kernel):
            time.sleep(0.5)
    else:
        parent = os.getppid()
        with log.suppress(AttributeError, OSError):  # Only Linux 5.3 and later can wait without waking.
            select.select([os.pidfd_open(kernel)], [], [])
        try:
            while os.getppid() == parent:
                os.kill(kernel, 0)  # For a kernel that died before we first looked.
                time.sleep(0.5)
        except OSError:
            log.swallowed()
    _leave()


def _leave() -> NoReturn:
    """Exit without a driver's own clean-up, which can hang, and take along any vendor tool."""
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)
