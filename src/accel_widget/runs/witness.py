"""Gathers the evidence of how a kernel or a job ended, from outside it. death.py draws the conclusion."""

from __future__ import annotations

import math
import os
import re
import signal
import sys
import threading
import time
from typing import TypedDict

from accel_widget import log, system
from accel_widget.system.waiting import Watched, readable

# Seconds. Linux counts a kill before its victim ends. A process that lives on this long was spared.
# A launcher such as torchrun takes longer to follow the worker that was killed.
_OUTLIVED, _OUTLIVED_BY_A_JOB = 1.5, 10.0
# Jupyter sends SIGTERM, and SIGKILL 2.5 s later.
_GROUP_KILLED_WITHIN = 15.0
_CANARY_DIES_WITHIN = 0.02
_SIGKILL_BIT = 1 << 8


class Ending(TypedDict):
    # None where nobody saw it.
    time: float | None
    # As waitpid gives it, if it could be learnt.
    status: int | None
    # Whether Linux counted a kill for want of RAM just then.
    was_counted: bool
    # Whether its whole process group was signalled, as Jupyter does for a restart or a shutdown.
    with_its_group: bool


def kills_file(candidates: list[str]) -> str | None:
    return next((file for file in candidates if kills_in(file) is not None), None)


def kills_in(file: str | None) -> int | None:
    found = file and re.search(r"^oom_kill (\d+)", system.text(file) or "", re.M)
    return int(found[1]) if found else None


class Witness:
    def __init__(self, pid: int, kills: str | None, *, is_job: bool) -> None:
        """`kills` is the file in which Linux counts them."""
        self.process = Watched(pid)
        self._kills_file = kills
        # Of other processes.
        self.kills = kills_in(kills)
        self._rose_at = math.inf
        self._outlived = _OUTLIVED_BY_A_JOB if is_job else _OUTLIVED
        self._has_ended = False
        self.ending: Ending | None = None
        self._canary: int | None = None
        self._canary_died_at = -math.inf

    def leave_canary(self) -> None:
        """Leave a shell behind in this process group, which is the kernel's.

        Jupyter ends a busy kernel with the same SIGKILL as Linux does, but sends it to the whole group. The
        shell does nothing but die of it. It ends with this process too, at the end of its input.
        """
        if sys.platform == "win32":
            return
        its_input, self._canary_input = os.pipe()
        alive, its_output = os.pipe()
        with log.suppress(OSError):
            self._canary_pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", "read line", sys.argv[0]],  # The last word marks it as a process of ours.
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, its_input, 0), (os.POSIX_SPAWN_DUP2, its_output, 1)],
                setsigdef=[signal.SIGTERM],
            )
            self._canary = alive
        os.close(its_input)
        os.close(its_output)

    def end_canary(self) -> None:
        """Wait for it, or it would stay as a zombie in a container whose first process reaps nothing."""
        if self._canary is not None:
            os.close(self._canary_input)
            with log.suppress(ChildProcessError):
                os.wait()

    def keep_up(self) -> None:
        """Set aside what the process has outlived. Call it every second or two."""
        if self._has_ended:
            return
        now = time.monotonic()
        self._look_at_canary()
        kills = kills_in(self._kills_file)
        if kills == self.kills:
            return
        self._rose_at = min(self._rose_at, now)
        # A large process takes seconds to end.
        is_being_killed = (_pending_signals(self.process.pid) or 0) & _SIGKILL_BIT
        if now - self._rose_at >= self._outlived and not is_being_killed:
            self.kills, self._rose_at = kills, math.inf

    def watch(self, *, settling: float) -> int:
        """Returns a descriptor that is readable once `ending` is set.

        It waits in a thread, since the evidence does not wait for a slow disk. `settling` is the time to see
        whether this process dies with the one that it watches.
        """
        has_ended, wake = os.pipe()

        def wait() -> None:
            self.ending = self._await_the_end(settling)
            os.write(wake, b".")

        threading.Thread(target=wait, daemon=True).start()
        return has_ended

    def _await_the_end(self, settling: float) -> Ending:
        self.process.wait()
        self._has_ended = True
        ended, status = time.time(), self.process.wait_status()
        # At once, since Jupyter signals the group of a kernel that has died too, as soon as it notices.
        self._look_at_canary(is_last_look=True)
        time.sleep(settling)
        kills = kills_in(self._kills_file)
        return Ending(
            time=round(ended, 3),
            status=status,
            was_counted=kills is not None and self.kills is not None and kills > self.kills,
            with_its_group=time.monotonic() - self._canary_died_at < _GROUP_KILLED_WITHIN,
        )

    def _look_at_canary(self, *, is_last_look: bool = False) -> None:
        if self._canary is None or self._canary_died_at > 0:
            return
        pending = _pending_signals(self._canary_pid) if is_last_look else 0
        if pending or readable([self._canary], _CANARY_DIES_WITHIN if pending is None else 0):
            self._canary_died_at = time.monotonic()


def _pending_signals(pid: int) -> int | None:
    """A signal that ends a process stays pending until it has gone. Only Linux tells."""
    found = re.search(r"^ShdPnd:\s*(\w+)", system.text(f"/proc/{pid}/status") or "", re.M)
    return int(found[1], 16) if found else None
