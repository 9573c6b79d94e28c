"""The host's own CPU and memory."""

from __future__ import annotations

import functools
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.model import Memory, printable
from accel_widget.system.ram import system_memory

if sys.platform != "linux":
    import psutil

# Where each version of cgroups is mounted, its limit and usage files, and its reclaimable cache.
_V2 = ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file")
_V1 = ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
_LIMITS_SECONDS = 10


class Host(NamedTuple):
    name: str
    processor: str
    threads: int | None
    memory: Memory
    # In percent of all its threads. It takes two readings, so a single snapshot has none.
    load: int | None = None


def read_host(*, live: bool = False) -> Host:
    """For a `live` frame, the memory limits themselves may be some seconds old."""
    period = int(time.monotonic() // _LIMITS_SECONDS)
    limits = _recent_limits(period) if live else _limits()
    return Host(printable(platform.node()), _processor(), _threads(), _memory(limits))


_threads = functools.cache(os.cpu_count)


def cpu_seconds() -> tuple[float, float]:
    """Since boot, in all and idle. Zeros, which give no load, where they cannot be read."""
    if sys.platform != "linux":
        times = psutil.cpu_times()
        return sum(times), times.idle
    try:
        with open("/proc/stat", "rb", buffering=0) as file:
            # The two columns after these count a guest's time again.
            ticks = [int(column) for column in file.read(256).partition(b"\n")[0].split()[1:9]]
    except OSError:
        log.swallowed()
        return 0.0, 0.0
    rate = os.sysconf("SC_CLK_TCK")
    return sum(ticks) / rate, sum(ticks[3:5]) / rate


@functools.cache
def _processor() -> str:
    match = re.search(r"^model name\s*: (.+)", system.text(system.path("/proc/cpuinfo")) or "", re.M)
    name = " ".join(re.sub(r"\((R|TM)\)", "", match[1]).split()) if match else platform.machine()
    return printable(name)


class _Limit(NamedTuple):
    size: int
    usage: Path
    statistics: Path
    cache_key: str


def _memory(limits: list[_Limit]) -> Memory:
    """The machine's RAM, or the tightest limit of a container or a job."""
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
        _Limit(size, folder / usage_file, folder / "memory.stat", cache_key)
        for folder, (_, limit_file, usage_file, cache_key) in _control_groups()
        if (size := system.number(folder / limit_file)) is not None
    ]


@functools.lru_cache(1)
def _recent_limits(_period: int) -> list[_Limit]:
    return _limits()


def _control_groups() -> Iterator[tuple[Path, tuple[str, str, str, str]]]:
    for controllers, group in re.findall(
        r"^\d+:(.*?):(/.*)", system.text(system.path("/proc/self/cgroup")) or "", re.M
    ):
        layout = _V1 if "memory" in controllers.split(",") else None if controllers else _V2
        if layout:
            # A container may have its own group mounted as the root, so try every level.
            for level in (PurePosixPath(group), *PurePosixPath(group).parents):
                yield system.path(f"{layout[0]}{level}"), layout
