"""The machine's RAM."""

from __future__ import annotations

import re

from accel_widget import log, system
from accel_widget.model import Memory


def system_memory() -> Memory:
    """The machine's RAM, whatever limit this container has."""
    meminfo = system.text(system.path("/proc/meminfo")) or ""
    if match := re.search(r"MemTotal: +(\d+) kB.*?MemAvailable: +(\d+) kB", meminfo, re.S):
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
