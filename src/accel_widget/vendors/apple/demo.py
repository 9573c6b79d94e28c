"""A simulated Mac for `%accel demo`."""

from __future__ import annotations

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import wave
from accel_widget.wording import GIB

_RAM, _TAKEN_BY_CPU = 64 * GIB, 14 * GIB


def laptop(now: float) -> DriverReport:
    used = int((19 + 3 * wave(now / 2, 1)) * GIB)
    device = Device(
        "apple:0",
        "apple",
        0,
        name="Apple M3 Max (40 cores)",
        model="M3 Max",
        exclusive=False,
        memory=Memory(_RAM, used, _RAM - used - _TAKEN_BY_CPU, shared=True),
        utilization=round(45 + 50 * wave(now, 0)),
    )
    return DriverReport("apple", (DeviceReading(device, integrated=True),))


SIMULATIONS = {"apple": laptop}
