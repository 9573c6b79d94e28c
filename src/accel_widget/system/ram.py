"""The machine's RAM, and the part of it that a container or a job may use."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.model import Memory
from accel_widget.system import recent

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
            import psutil

            memory = psutil.virtual_memory()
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
        layout = _V1 if "memory" in controllers.split(",") else None if controllers else _V2
        if layout:
            # A container may have its own group mounted as the root, so try every level.
            parts = group.rstrip("/").split("/")
            for depth in range(len(parts), 0, -1):
                yield f"{system.path(layout[0])}{'/'.join(parts[:depth])}", layout
