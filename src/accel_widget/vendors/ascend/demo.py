"""A simulated Ascend machine for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, running
from accel_widget.wording import MIB

_TOTAL, _IDLE = 65536 * MIB, 3200 * MIB
_JOBS = {0: ("finetune.ipynb", 52, 7), 1: ("finetune.ipynb", 52, 7), 5: (None, 21, 60)}


def shared_host(now: float) -> DriverReport:
    readings = []
    for index in range(8):
        device = Device(
            f"ascend:{index}",
            "ascend",
            index,
            name="910B3",
            model="910B3",
            pci=f"0000:{0xC1 - 0x40 * (index // 2) + index % 2:02x}:00.0",
            state="free",
            exclusive=False,
            memory=Memory(_TOTAL, _IDLE, _TOTAL - _IDLE),
            utilization=0,
            temperature=36,
            power=92.0,
            holders=(),
        )
        if index in _JOBS:
            # The limit only scales the simulated draw: npu-smi shows none.
            busy = running(replace(device, power_limit=350.0), now, 80, job(now, 5200 + index, *_JOBS[index]))
            device = replace(busy, power_limit=None)
        readings.append(DeviceReading(device, _IDLE))
    return DriverReport("ascend", tuple(readings), versions=("npu-smi 25.2.0",))


SIMULATIONS = {"ascend": shared_host}
