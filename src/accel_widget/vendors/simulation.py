"""Moving figures for the machines of `%accel demo`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from accel_widget.model import Device, Holder, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.wording import GIB


def wave(now: float, seed: int) -> float:
    """A value from 0 to 1 that wanders like a training job's load."""
    return 0.5 + 0.35 * math.sin(now / 7 + seed * 2) + 0.15 * math.sin(now * 1.3 + seed)


def job(now: float, pid: int, notebook: str | None, gib: float, hours: float) -> Holder:
    memory = int(gib * GIB * (0.995 + 0.01 * wave(now / 2, pid)))
    return Holder(
        pid,
        "python",
        "jovyan",
        now - hours * 3600,
        notebook,
        memory=memory,
        script=None if notebook else "sweep.py",
    )


def own_job(now: float, gib: float) -> Holder:
    return replace(job(now, 0, "demo.ipynb", gib, 0.2), pid=os.getpid(), own=True)


def idle(id_: str, total: int, used: int, **fields: Any) -> Device:
    """A free device. The id gives its vendor, its index and its parent."""
    whole, dot, _ = id_.partition(".")
    vendor, index = whole.split(":")
    fields = {"exclusive": False, "utilization": 0, "memory": Memory(total, used, total - used), **fields}
    return Device(id_, vendor, int(index), whole if dot else None, state="free", holders=(), **fields)


def running(device: Device, now: float, load: int, *holders: Holder, unlisted: int = 0) -> Device:
    """An idle device, with holders put on it."""
    taken = unlisted + sum(holder.memory or 0 for holder in holders)
    share = min(100, load - 18 + round(36 * wave(now, device.index))) / 100
    memory = device.memory
    watts = device.power or 0
    limit = device.power_limit or 0
    return replace(
        device,
        state="busy",
        holders=holders,
        memory=Memory(memory.total, (memory.used or 0) + taken, (memory.free or 0) - taken),
        utilization=None if device.utilization is None else round(share * 100),
        temperature=device.temperature and device.temperature + round(load * 0.4),
        power=device.power and round(watts + (limit - watts) * share * 0.9),
    )


def report(devices: list[Device], *versions: str, **fields: Any) -> DriverReport:
    """`fields` are those of a reading, alike for every device."""
    readings = tuple(DeviceReading(device, **fields) for device in devices)
    return DriverReport(devices[0].vendor, readings, versions=versions)


# A simulated machine: its report at a moment, in seconds since the epoch.
Simulation = Callable[[float], DriverReport]
