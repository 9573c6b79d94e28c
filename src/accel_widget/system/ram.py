"""The machine's RAM."""

from __future__ import annotations

import re

from accel_widget import log, system
from accel_widget.model import Memory


def system_memory() -> Memory:
    """The machine's RAM, whatever limit this container has."""
    found = dict(
        re.findall(r"Mem(Total|Available): +(\d+) kB", system.text(system.path("/proc/meminfo")) or "")
    )
    if len(found) == 2:
        total, free = int(found["Total"]) * 1024, int(found["Available"]) * 1024
    else:
        try:
            import psutil

            memory = psutil.virtual_memory()
        except OSError:  # No descriptor is left.
            log.swallowed()
            return Memory()
        total, free = memory.total, memory.available
    return Memory(total, total - free, free)
