"""Whether a run is still going, has ended or has died, and of what."""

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
# One that has paused on another host writes nothing, and is taken to be alive for this long.
_LONGEST_PAUSE = 86400.0
# Of the RAM, at the last sample.
_NEARLY_FULL = 0.9
# A rise of the whole machine's count of kills says nothing of a run that ended longer ago.
_RECENT = 300.0


class Fate(NamedTuple):
    status: Literal["running", "ended", "died"]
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
        if run.state == "full" or (run.is_paused and not can_be_seen(run)):
            return Fate("ended")  # It could not have said that it was shut down, or nobody could see it.
        ending = unseen_ending(run)
    status = ending["status"]
    signal = status & 0x7F if status else None
    if signal in _CRASHES:
        return Fate("died", "crashed", signal)
    if status is not None and not signal:
        if run.is_job and status == 0:
            return Fate("ended")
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
        return Fate("ended")
    if may_be_for_ram and not run.is_paused and _was_nearly_full(run):
        return Fate("died", "out-of-memory", signal, is_certain=False)
    if run.header.get("is_killed_unasked") and signal in (None, _SIGTERM):  # That is how VS Code restarts it.
        return Fate("ended", signal=signal)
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
    silence = time.time() - run.written_at
    if run.is_paused:
        return not _is_on_this_host(run) and silence < _LONGEST_PAUSE
    return silence < LONGEST_SILENCE


def ram_points(run: Run) -> list[Point]:
    timeline = run.record.timelines.get(HOST)
    return [point for point in timeline.points() if point.used is not None] if timeline else []


def _was_nearly_full(run: Run) -> bool:
    """Or would have been, had it grown for another sample as it had for the last."""
    used = [point.used or 0 for point in ram_points(run)[-2:]]
    total = used and run.record.timelines[HOST].total
    return bool(total) and used[-1] + max(used[-1] - used[0], 0) >= _NEARLY_FULL * (total or 0)
