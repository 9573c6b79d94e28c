"""A simulated Inferentia machine for `%accel demo`."""

from __future__ import annotations

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, running
from accel_widget.wording import GIB

_TOTAL = 32 * GIB
_JOBS = {0: ("serve.ipynb", 27, 30), 1: ("serve.ipynb", 27, 30), 4: ("embed.ipynb", 6, 0.5)}


def shared_host(now: float) -> DriverReport:
    readings = []
    for index in range(6):
        device = Device(
            f"neuron:{index}",
            "neuron",
            index,
            name="Inferentia2",
            model="Inferentia2",
            state="free",
            exclusive=True,
            memory=Memory(_TOTAL, 0, _TOTAL),
            holders=(),
        )
        if index in _JOBS:
            device = running(device, now, 70, job(now, 6100 + index // 2, *_JOBS[index]))
        readings.append(DeviceReading(device, extra={"cores": 2}))
    return DriverReport("neuron", tuple(readings), versions=("driver 2.24.7.0",))


SIMULATIONS = {"neuron": shared_host}
