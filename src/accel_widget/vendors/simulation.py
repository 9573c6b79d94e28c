"""Moving figures for the machines of `%accel demo`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import replace

from accel_widget.model import Device, Holder, Memory
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import GIB


def wave(now: float, seed: int) -> float:
    """A value from 0 to 1 that wanders like a training job's load."""
    return 0.5 + 0.3 * math.sin(now / 5 + seed * 2) + 0.2 * math.sin(now * 1.3 + seed)


def job(now: float, pid: int, notebook: str | None, gib: float, hours: float) -> Holder:
    memory = int(gib * GIB * (0.97 + 0.06 * wave(now / 2, pid)))
    return Holder(pid, "python", "jovyan", now - hours * 3600, notebook, memory=memory)


def own_job(now: float, gib: float) -> Holder:
    return replace(job(now, 0, "demo.ipynb", gib, 0.2), pid=os.getpid(), own=True)


def running(idle: Device, now: float, load: int, *holders: Holder, unlisted: int = 0) -> Device:
    """An idle device, with holders put on it."""
    taken = unlisted + sum(holder.memory or 0 for holder in holders)
    share = min(100, load - 18 + round(36 * wave(now, idle.index))) / 100
    watts, limit = idle.power or 0, idle.power_limit or 0
    return replace(
        idle,
        state="busy",
        holders=holders,
        memory=Memory(idle.memory.total, (idle.memory.used or 0) + taken, (idle.memory.free or 0) - taken),
        utilization=None if idle.utilization is None else round(share * 100),
        temperature=idle.temperature and idle.temperature + round(load * 0.4),
        power=idle.power and round(watts + (limit - watts) * share * 0.9),
    )


# A simulated machine: its report at a moment, in seconds since the epoch.
Simulation = Callable[[float], DriverReport]
