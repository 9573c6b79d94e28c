"""Whether a process is idle, and since when. Without the evidence, it is not called so."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import psutil

from accel_widget import log, system
from accel_widget.holders.server import KernelStatus
from accel_widget.system import processes

# Seconds for which CPU time must be flat, since work can come in bursts. A command waits for the first.
KERNEL_WATCH = 5.0
# With no server to vouch for it, a process may only be between two batches.
_PROCESS_WATCH = 60.0
# A process that has worked outside any cell may do so again.
_WATCH_AFTER_WORK = 600.0
# For so many seconds after it was seen to work, a process is said to be working.
_STILL_WORKING = 30.0
_GLANCE = 0.5
# An idle kernel's timers take a tick now and then: one, and this share of a core for up to ten seconds.
_IDLE_SHARE, _IDLE_SECONDS = 0.002, 10.0
# CPU seconds. Less is no rest, but may be a collection of garbage or an answer to the front end.
_LEAST_WORK = 0.05
# CPU seconds that a thread may go on for after its cell has ended, as OpenMP's spin.
_AFTER_A_CELL = 0.5


class Activity(NamedTuple):
    """Of a process with its children. Times are seconds since the epoch."""

    # CPU time, as far as an idle process could have taken it, so that a trickle adds up to work.
    ticks: float
    read_at: float
    flat_since: float
    # Since when no device has shown load that could be its own. None: one does.
    unloaded_since: float | None
    # The two readings between which it last worked.
    worked: tuple[float, float] | None = None
    # Of a kernel: whether it has worked since its last cell, at a time that nobody saw.
    has_background_work: bool = False


def working_now(pids: Collection[int]) -> list[int]:
    """Those that use the CPU within a short wait."""
    before = {pid: processes.cpu_ticks(pid) for pid in sorted(pids)}
    if before:
        time.sleep(_GLANCE)
    least = _LEAST_WORK * os.sysconf("SC_CLK_TCK")
    return [pid for pid, ticks in before.items() if processes.cpu_ticks(pid) - ticks >= least]


def followed(last: Activity | None, ticks: int, now: float, *, has_load: bool) -> Activity:
    unloaded_since = None if has_load else (last and last.unloaded_since) or now
    if last is None:
        return Activity(ticks, now, now, unloaded_since)
    gap = now - last.read_at
    taken = abs(ticks - last.ticks)
    per_second = os.sysconf("SC_CLK_TCK")
    allowed = _IDLE_SHARE * per_second * min(gap, _IDLE_SECONDS)
    if taken <= 1 + allowed:
        ticks_so_far = min(ticks, last.ticks + allowed)
        return last._replace(ticks=ticks_so_far, read_at=now, unloaded_since=unloaded_since)
    # Over a long gap, an idle kernel's timers add up. That is no proof of rest, and none of work.
    has_worked = taken / per_second >= _LEAST_WORK + _IDLE_SHARE * gap
    return Activity(ticks, now, now, unloaded_since, (last.read_at, now) if has_worked else last.worked)


class _Thread(NamedTuple):
    id: int
    # In seconds.
    age: float
    cpu_time: float


def has_background_work(pid: int, children: Sequence[int], status: KernelStatus) -> bool:
    """Whether a thread of the kernel, or of a child, works outside the cells.

    This shows bursts that came before we began to watch, however far apart they are.
    """
    since_cells = time.time() - status.last_activity
    for thread in _threads([pid, *children]):
        during_cells = max(thread.age - since_cells, 0)
        if thread.cpu_time > during_cells + _AFTER_A_CELL + _IDLE_SHARE * since_cells:
            return True
        has_worked = thread.id != pid and thread.cpu_time > _AFTER_A_CELL + _IDLE_SHARE * thread.age
        # The server takes a thread's print for a cell, so recent activity may be that thread's last burst.
        if has_worked and (since_cells < _PROCESS_WATCH or _will_wake(thread)):
            return True
    return False


def _threads(pids: Sequence[int]) -> Iterator[_Thread]:
    for pid in pids:
        with log.suppress(psutil.Error):
            for thread in psutil.Process(pid).threads():
                if (stat := processes.stat(thread.id)) and not stat.is_zombie:
                    age = time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start / os.sysconf("SC_CLK_TCK")
                    yield _Thread(thread.id, age, thread.user_time + thread.system_time)


def _will_wake(thread: _Thread) -> bool:
    """It is in `time.sleep`, which uses select before Python 3.11. A pool's idle thread waits for a lock."""
    waits_in = system.text(f"/proc/{thread.id}/wchan") or ""
    return "nanosleep" in waits_in or "select" in waits_in


def _worked_outside_cells(activity: Activity, status: KernelStatus | None) -> tuple[float, float] | None:
    """The server also calls a kernel idle while a thread of it computes."""
    if activity.worked and (status is None or activity.worked[0] > status.last_activity):
        return activity.worked
    return None


def is_working(activity: Activity, status: KernelStatus | None) -> bool:
    worked = _worked_outside_cells(activity, status)
    return worked is not None and activity.read_at - worked[0] <= _STILL_WORKING


def seconds_to_watch(activity: Activity, status: KernelStatus | None) -> float | None:
    """How much longer it must rest to count as idle. None if it is not resting."""
    if activity.unloaded_since is None or (status and status.state != "idle"):
        return None
    resting_since, needed = activity.flat_since, KERNEL_WATCH
    if status is None:
        # A process that waits for its device uses no CPU.
        resting_since = max(activity.flat_since, activity.unloaded_since)
        needed = _PROCESS_WATCH
    if activity.has_background_work or _worked_outside_cells(activity, status):
        needed = _WATCH_AFTER_WORK
    return max(needed - (activity.read_at - resting_since), 0)


def idle_since(activity: Activity, status: KernelStatus | None) -> float | None:
    if seconds_to_watch(activity, status) != 0:
        return None
    if status is None:
        return max(activity.flat_since, activity.unloaded_since or 0)
    if activity.has_background_work or _worked_outside_cells(activity, status):
        return activity.flat_since
    return status.last_activity
