"""Writes a probe's samples to the run's file while the kernel reads none.

A call that holds Python's lock stops the kernel's reader thread, and is just what often fills the RAM.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Sequence

from accel_widget import log
from accel_widget.probe.samples import Sample

if sys.platform == "linux":
    import fcntl

# On x86 and Arm. termios has the name, but would add to the first answer.
_FIONREAD, _NONE = 0x541B, bytes(4)


def has_unread(pipe: int) -> bool:
    """From its writing end. Only Linux tells."""
    if sys.platform != "linux":
        return False
    try:
        return fcntl.ioctl(pipe, _FIONREAD, _NONE) != _NONE
    except OSError:
        log.swallowed()
        return False


class Spill:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def write(self, file: str, samples: Sequence[Sample], every: float) -> None:
        """In a thread, since a disk can hang. While it does, the samples are left to the kernel."""
        if self._thread and self._thread.is_alive():
            return
        epoch = time.time() - time.monotonic()
        rows = []
        for sample in samples:
            times = round((epoch + sample.ended - every) * 1000), round((epoch + sample.ended) * 1000)
            figures = sample.used, sample.own, sample.utilization, sample.power, sample.temperature
            rows.append([sample.device, sample.total, *times, None, *figures])
        line = json.dumps([0, "unread", rows], separators=(",", ":"))
        self._thread = threading.Thread(target=_append, args=(file, f"{line}\n".encode()), daemon=True)
        self._thread.start()


def _append(file: str, line: bytes) -> None:
    with log.suppress(OSError):  # There is no file until the run has started.
        descriptor = os.open(file, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, line)
        finally:
            os.close(descriptor)
