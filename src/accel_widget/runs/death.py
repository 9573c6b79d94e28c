"""Whether a run is still going, has ended or has died, and of what.

The evidence, strongest first: the state "over", which the kernel has set because it was asked to end; the
witness's `ending`; whether the process is alive; and for an end that nobody saw, Linux's count of kills and
the last samples of RAM.
"""

from __future__ import annotations

import os
import platform
import time
from typing import Literal, NamedTuple

from accel_widget.runs.run import Run
from accel_widget.runs.witness import Ending, kills_in
from accel_widget.system import processes
from accel_widget.usage.figures import HOST
from accel_widget.usage.record import Point

Cause = Literal["out-of-memory", "killed", "crashed", "exited", "unknown"]

# Linux's numbers, of which Windows lacks some: SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
_CRASHES = (4, 5, 6, 7, 8, 11, 31)
_SIGINT, _SIGKILL, _SIGTERM = 2, 9, 15
# Seconds. A run that cannot be seen from here, as in another container, is alive while its file is written.
LONGEST_SILENCE = 5.0
_LONGEST_PAUSE = 86400.0
# Of the RAM, at the last sample.
_NEARLY_FULL = 0.9
# A rise of the whole machine's count of kills says nothing of a run that ended longer ago.
_RECENT = 300.0


class Fate(NamedTuple):
    status: Literal["running", "ended", "died"]
    # For one that has "ended", "unknown" says that this may not be all.
    cause: Cause | None = None
    signal: int | None = None
    exit_code: int | None = None
    # False where the cause is only probable.
    is_certain: bool = True


def fate_of(run: Run) -> Fate:
    if run.state == "over":
        return Fate("ended")
    ending = run.ending
    if ending is None:
        if is_alive(run):
            return Fate("running")
        # It could not have said that it was shut down, or it may be resting in another container.
        if run.state == "full" or (run.is_paused and not can_be_seen(run)):
            return Fate("ended", "unknown")
        ending = unseen_ending(run)
    status = ending["status"]
    signal = status & 0x7F if status else None
    if signal in _CRASHES:
        return Fate("died", "crashed", signal)
    if status is not None and not signal:
        if run.is_job and status == 0:
            return Fate("ended")
        if run.is_job and ending["was_counted"]:  # A shell or a launcher outlives the process that is killed.
            return Fate("died", "out-of-memory", is_certain=status >> 8 == 128 + _SIGKILL)
        return Fate("died", "exited", exit_code=status >> 8)
    return _of_a_kill(run, ending, signal or None)


def _of_a_kill(run: Run, ending: Ending, signal: int | None) -> Fate:
    """Also where it is not known how the process ended."""
    may_be_for_ram = signal in (None, _SIGKILL)
    was_seen = ending["time"] is not None
    if may_be_for_ram and ending["was_counted"]:
        return Fate("died", "out-of-memory", signal, is_certain=was_seen)
    if ending["with_its_group"] or (run.is_job and signal == _SIGINT):
        return Fate("ended", signal=signal)
    if run.is_job and was_seen and signal is None:  # Its shell has reaped it at once.
        return Fate("ended", "unknown")
    if may_be_for_ram and not run.is_paused and was_nearly_full(run):
        return Fate("died", "out-of-memory", signal, is_certain=False)
    if run.header.get("is_killed_unasked") and signal in (None, _SIGTERM):  # That is how VS Code restarts it.
        return Fate("ended", signal=signal)
    # A Jupyter server always asks first. Another launcher may just kill, which only a witness can tell.
    if run.is_paused and not was_seen and not run.header.get("has_server"):
        return Fate("ended", "unknown")
    return Fate("died", "killed" if signal else "unknown", signal)


def unseen_ending(run: Run) -> Ending:
    """The witness died with it, or had paused. The count of kills may still tell."""
    was_counted = False
    if run.kills and can_be_seen(run):
        file, outlived = run.kills
        is_telling = os.path.basename(file) != "vmstat" or time.time() - run.last_time < _RECENT
        was_counted = is_telling and (kills_in(file) or 0) > outlived
    return Ending(time=None, status=None, was_counted=was_counted, with_its_group=False)


def can_be_seen(run: Run) -> bool:
    """Whether its PID means here what it meant there."""
    space = processes.pid_space()
    return run.header.get("pid_space") == space and (space is not None or _is_on_this_host(run))


def _is_on_this_host(run: Run) -> bool:
    return run.header.get("host") == platform.node()


def is_alive(run: Run) -> bool:
    if can_be_seen(run):
        birth = run.header.get("birth")
        return birth is not None and processes.birth(run.header.get("pid", 0)) == birth
    return not run.is_paused and time.time() - run.written_at < LONGEST_SILENCE


def may_be_alive(run: Run) -> bool:
    """Even one that is over can be loaded again. One that has paused on another host writes nothing."""
    if run.state == "over" and not can_be_seen(run):
        return False
    if run.is_paused and not (can_be_seen(run) or _is_on_this_host(run)):
        return time.time() - run.written_at < _LONGEST_PAUSE
    return is_alive(run)


def depends_on_earlier_lines(run: Run) -> bool:
    """Whether the end of its file, which is all that has been read of it, may not tell its fate."""
    if run.state == "over" or run.is_paused:
        return False
    if run.ending is None:
        return not is_alive(run)
    return run.ending["status"] in (None, _SIGKILL) and len(ram_points(run)) < 2


def ram_points(run: Run) -> list[Point]:
    timeline = run.record.timelines.get(HOST)
    return [point for point in timeline.points() if point.used is not None] if timeline else []


def was_nearly_full(run: Run) -> bool:
    """Or would have been, had it grown for another sample as it had for the last."""
    used = [point.used or 0 for point in ram_points(run)[-2:]]
    total = used and run.record.timelines[HOST].total
    return bool(total) and used[-1] + max(used[-1] - used[0], 0) >= _NEARLY_FULL * (total or 0)
