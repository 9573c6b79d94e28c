"""A simulated Gaudi machine for `%accel demo`."""

from __future__ import annotations

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, running
from accel_widget.wording import MIB

_MODULE_IDS = (0, 4, 1, 5, 2, 6, 3, 7)
_TOTAL, _IDLE = 98304 * MIB, 768 * MIB


def shared_host(now: float) -> DriverReport:
    readings = []
    for index, module_id in enumerate(_MODULE_IDS):
        device = Device(
            f"gaudi:{index}",
            "gaudi",
            index,
            module_id=module_id,
            name="HL-225",
            model="gaudi2",
            uuid=f"01P0-HL2080A0-15-DEMO0{index}-00-00-00",
            pci=f"0000:{0x33 + 0x10 * index:02x}:00.0",
            state="free",
            exclusive=True,
            memory=Memory(_TOTAL, _IDLE, _TOTAL - _IDLE),
            utilization=0,
            temperature=24,
            power=84.0,
            power_limit=600.0,
            holders=(),
        )
        if module_id in (4, 5):
            device = running(device, now, 85, job(now, 7300 + index, "pretrain.ipynb", 90, 26))
        readings.append(DeviceReading(device, _IDLE))
    return DriverReport("gaudi", tuple(readings), versions=("driver 1.20.0",))


SIMULATIONS = {"gaudi": shared_host}
