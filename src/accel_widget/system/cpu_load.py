"""How busy the machine's processors are."""

from __future__ import annotations

import os
import sys

from accel_widget.system import recent

if sys.platform != "linux":
    import psutil

# In seconds of all threads together. The counters move in steps of 10 ms.
_STEADY = 0.3


class CpuLoad:
    def __init__(self) -> None:
        self._seconds: tuple[float, float] | None = None
        self._load: int | None = None

    def read(self) -> int | None:
        """In percent, since the last reading that is far enough back to give a steady figure."""
        now = total, idle = cpu_seconds()
        if self._seconds is None:
            self._seconds = now
        elif (elapsed := total - self._seconds[0]) >= _STEADY:
            share = 1 - (idle - self._seconds[1]) / elapsed
            self._seconds, self._load = now, min(max(round(100 * share), 0), 100)
        return self._load


def cpu_seconds() -> tuple[float, float]:
    """Since boot, in all and idle. Zeros, which give no load, where they cannot be read."""
    if sys.platform != "linux":
        times = psutil.cpu_times()
        return sum(times), times.idle
    # The two columns after these count a guest's time again.
    ticks = [int(column) for column in recent.poll("/proc/stat").partition("\n")[0].split()[1:9]]
    rate = os.sysconf("SC_CLK_TCK")
    return sum(ticks) / rate, sum(ticks[3:5]) / rate
