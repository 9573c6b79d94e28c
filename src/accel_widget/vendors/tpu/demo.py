"""A simulated TPU machine for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, running
from accel_widget.wording import GIB, MIB

_LIVE_TOTAL = 32000 * MIB


def shared_host(now: float) -> DriverReport:
    readings = []
    for index in range(4):
        device = Device(
            f"tpu:{index}",
            "tpu",
            index,
            name="TPU v6e",
            model="v6e",
            pci=f"0000:00:{4 + index:02x}.0",
            state="free",
            exclusive=True,
            memory=Memory(32 * GIB),
            holders=(),
        )
        # Only a chip that is held has figures.
        if index < 2:
            started = replace(device, memory=Memory(_LIVE_TOTAL, 0, _LIVE_TOTAL), utilization=0)
            device = running(started, now, 80, job(now, 5210, "finetune.ipynb", 22 - 6 * index, 3))
        extra = {"nodes": [f"/dev/vfio/{index}"], "xla_devices": 1, "reachable": True, "numbered": True}
        readings.append(DeviceReading(device, extra=extra))
    return DriverReport("tpu", tuple(readings), versions=("libtpu 0.0.21",))


SIMULATIONS = {"tpu": shared_host}
