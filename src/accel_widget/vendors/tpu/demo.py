"""A simulated TPU machine for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, running
from accel_widget.wording import GIB, MIB


def shared_host(now: float) -> DriverReport:
    readings = []
    for index in range(4):
        pci = f"0000:00:{4 + index:02x}.0"
        chip = idle(f"tpu:{index}", 32000 * MIB, 0, name="TPU v6e", model="v6e", pci=pci, exclusive=True)
        if index < 2:
            holder = own_job(now, 16) if index else job(now, 5210, "finetune.ipynb", 22, 3)
            chip = running(chip, now, 75, holder)
        else:  # Only a chip that is held has figures.
            chip = replace(chip, memory=Memory(32 * GIB), utilization=None)
        extra = {"nodes": [f"/dev/vfio/{index}"], "xla_devices": 1, "reachable": True, "numbered": True}
        readings.append(DeviceReading(chip, extra=extra))
    return DriverReport("tpu", tuple(readings), versions=("libtpu 0.0.21",))


SIMULATIONS = {"tpu": shared_host}
