"""The host's own processors and RAM, and the part of them that a container or a job may use."""

from __future__ import annotations

import functools
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.model import Memory
from accel_widget.system import recent

if sys.platform != "linux":
    import psutil

# Where each version of cgroups is mounted, its limit and usage files, and its reclaimable cache.
_V2 = ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_V1 = ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_LIMITS_SECONDS = 10
_MEMINFO = re.compile(r"MemTotal: +(\d+) kB.*?MemAvailable: +(\d+) kB", re.S)


def system_memory() -> Memory:
    """The machine's RAM, whatever limit this container has."""
    meminfo = recent.poll(system.path("/proc/meminfo"))
    if match := _MEMINFO.search(meminfo):
        total, free = int(match[1]) * 1024, int(match[2]) * 1024
    else:
        try:
            from psutil import virtual_memory

            memory = virtual_memory()
        except OSError:  # No descriptor is left.
            log.swallowed()
            return Memory()
        total, free = memory.total, memory.available
    return Memory(total, total - free, free)


class _Limit(NamedTuple):
    size: int
    usage: str
    statistics: str
    cache_key: str


def host_memory(*, live: bool = False) -> Memory:
    """The machine's RAM, or the tightest limit. For a `live` frame, the limit may be some seconds old."""
    limits = _recent_limits(int(time.monotonic() // _LIMITS_SECONDS)) if live else _limits()
    machine = system_memory()
    tightest = min(limits, key=lambda limit: limit.size, default=None)
    if tightest is None or tightest.size >= (machine.total or 0):
        return machine
    limit, usage = tightest.size, system.number(tightest.usage)
    if usage is None:
        return Memory(limit)
    cache = re.search(rf"^{tightest.cache_key} (\d+)", system.text(tightest.statistics) or "", re.M)
    used = min(max(usage - (int(cache[1]) if cache else 0), 0), limit)
    return Memory(limit, used, min(limit - used, machine.free or 0))


def _limits() -> list[_Limit]:
    return [
        _Limit(size, f"{folder}/{usage_file}", f"{folder}/memory.stat", cache_key)
        for folder, (_, limit_file, usage_file, cache_key) in _control_groups()
        if (size := system.number(f"{folder}/{limit_file}")) is not None
    ]


@functools.lru_cache(1)
def _recent_limits(_period: int) -> list[_Limit]:
    return _limits()


def _control_groups() -> Iterator[tuple[str, tuple[str, str, str, str]]]:
    for controllers, group in re.findall(
        r"^\d+:(.*?):(/.*)", system.text(system.path("/proc/self/cgroup")) or "", re.M
    ):
        if not controllers or "memory" in controllers.split(","):
            layout = _V1 if controllers else _V2
            # A container may have its own group mounted as the root, so try every level.
            parts = group.rstrip("/").split("/")
            for depth in range(len(parts), 0, -1):
                yield f"{system.path(layout[0])}{'/'.join(parts[:depth])}", layout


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
