"""Keeps the holders' details fresh for the widget, without making a frame wait for them."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence

from accel_widget import log
from accel_widget.holders.process_info import ProcessInfo
from accel_widget.holders.survey import Survey
from accel_widget.system.threads import leave_signals_to_the_user
from accel_widget.vendors.readings import DriverReport

# In seconds. The shorter is for a device that has got or lost a holder, or has got load beside an idle one.
_EVERY, _SOONEST = 10.0, 1.0
# With thousands of processes a look is dear, so it gets no more than this share of the time.
_TIME_SHARE = 0.005


class Watcher:
    def __init__(self, survey: Survey) -> None:
        self.found: Sequence[ProcessInfo] = ()
        self._survey = survey
        self._thread: threading.Thread | None = None
        self._looked_at, self._cost = -math.inf, 0.0
        self._holders: object = None
        self._loaded: set[str] = set()

    def keep_up(self, reports: Sequence[DriverReport]) -> None:
        """Called for each view that is built, so it ends with the frames."""
        holders = [(d.state, [h.pid for h in d.holders or ()]) for report in reports for d in report.devices]
        loaded = {d.id for report in reports for d in report.devices if d.utilization != 0}
        newly_loaded = loaded - self._loaded
        has_woken = any(d.idle_since is not None and newly_loaded.intersection(d.devices) for d in self.found)
        pause = _EVERY
        if holders != self._holders or has_woken:
            pause = _SOONEST
        elif not any(_may_be_resting(info, reports) for info in self.found):
            pause = 2 * _EVERY
        is_due = time.monotonic() - self._looked_at >= max(pause, self._cost / _TIME_SHARE)
        if is_due and not (self._thread and self._thread.is_alive()):
            self._looked_at, self._holders, self._loaded = time.monotonic(), holders, loaded
            self._thread = threading.Thread(
                target=self._inspect, args=(reports,), name="accel_widget holders", daemon=True
            )
            with log.suppress(RuntimeError):  # With no thread to be had, the cards go without the details.
                self._thread.start()

    def _inspect(self, reports: Sequence[DriverReport]) -> None:
        leave_signals_to_the_user()
        began = time.thread_time()
        with log.suppress(Exception):  # This thread must not print.
            self.found = self._survey.inspect(reports)
        self._cost = time.thread_time() - began


def _may_be_resting(info: ProcessInfo, reports: Sequence[DriverReport]) -> bool:
    """Load on its device may be its own, unless it is a kernel that its server calls idle."""
    if info.idle_since is not None or (info.own_status and info.own_status.state == "idle"):
        return True
    return any(not d.utilization for report in reports for d in report.devices if d.id in info.devices)
