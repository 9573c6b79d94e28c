"""Waiting for pipes, and for a process that is not our child."""

from __future__ import annotations

import os
import select
import struct
import sys
import time
from collections.abc import Sequence

from accel_widget import log, system

if sys.platform == "win32":
    import _winapi
    import msvcrt

    import psutil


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


_POLLING_SECONDS = 0.2
# From Linux's pidfd.h: PIDFD_GET_INFO, PIDFD_INFO_EXIT, and struct pidfd_info's mask and exit_code.
_GET_INFO, _INFO_EXIT, _INFO_LAYOUT = 0xC040FF0B, 8, "Q52xi"
# In /proc/PID/stat, counted from the field after the name.
_STATE, _WAIT_STATUS = 0, 49


class Watched:
    """A process whose end is awaited."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._was_our_parent = os.getppid() == pid
        self._pidfd: int | None = None
        with log.suppress(AttributeError, OSError):  # Only Linux 5.3 and later can wait without waking.
            self._pidfd = os.pidfd_open(pid)

    def wait(self) -> None:
        if self._pidfd is not None:
            select.select([self._pidfd], [], [])
            return
        while self._is_running():
            time.sleep(_POLLING_SECONDS)

    def _is_running(self) -> bool:
        if sys.platform == "win32":
            return bool(psutil.pid_exists(self.pid))
        if self._was_our_parent:
            return os.getppid() == self.pid
        with log.suppress(OSError):  # As for a kernel that died before we first looked.
            os.kill(self.pid, 0)
            return self._stat()[:1] != ["Z"]
        return False

    def wait_status(self) -> int | None:
        """Once it has ended. Linux tells until its parent has reaped it, and from 6.15 on afterwards too."""
        fields = self._stat()
        # gVisor writes 0 for every process.
        if len(fields) > _WAIT_STATUS and fields[_STATE] == "Z" and int(fields[_WAIT_STATUS]):
            return int(fields[_WAIT_STATUS])
        if sys.platform != "linux" or self._pidfd is None:
            return None
        import fcntl

        with log.suppress(OSError):
            answer = fcntl.ioctl(self._pidfd, _GET_INFO, struct.pack(_INFO_LAYOUT, _INFO_EXIT, 0))
            known, status = struct.unpack(_INFO_LAYOUT, answer)
            if known & _INFO_EXIT:
                return int(status)
        return 0 if fields[:1] == ["Z"] else None

    def _stat(self) -> list[str]:
        return (system.text(f"/proc/{self.pid}/stat") or "").rpartition(")")[2].split()
