"""A simulated Intel machine for `%accel demo`: two Max 1550 cards, whose tiles are the devices."""

from __future__ import annotations

from accel_widget.model import Device, Memory
from accel_widget.vendors.intel import layout
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, running
from accel_widget.wording import MIB

_TOTAL, _IDLE = 65520 * MIB, 28 * MIB


def shared_host(now: float) -> DriverReport:
    extra = layout.extra(2, layout.Layout(flat=True, by_address=False), flat_by_default=True)
    readings = []
    for index, tile in ((0, 0), (0, 1), (1, 0), (1, 1)):
        device = Device(
            f"intel:{index}.{tile}",
            "intel",
            index,
            parent=f"intel:{index}",
            name="Intel(R) Data Center GPU Max 1550",
            model="Intel-GPU-Max-1550",
            pci=f"0000:{0x18 + 0x2A * index:02x}:00.0",
            state="free",
            exclusive=False,
            memory=Memory(_TOTAL, _IDLE, _TOTAL - _IDLE),
            utilization=0,
            temperature=33 + tile,
            holders=(),
        )
        if index == 0:
            device = running(
                device, now + tile, 88 - 30 * tile, job(now, 6100 + tile, "climate.ipynb", 47, 5)
            )
        readings.append(DeviceReading(device, _IDLE, extra=extra))
    return DriverReport("intel", tuple(readings), versions=("driver 1.3.30872",))


SIMULATIONS = {"intel": shared_host}
