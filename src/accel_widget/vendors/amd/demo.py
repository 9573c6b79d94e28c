"""A simulated AMD machine for `%accel demo`: three whole cards, and one in two partitions."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, running
from accel_widget.wording import GIB, MIB

_TOTAL, _IDLE = 192 * GIB, 284 * MIB
# Each device's place in ROCm's order, which is not that of the ids.
_POSITIONS = {"0": 1, "1": 0, "2": 4, "3.0": 2, "3.1": 3}


def shared_host(now: float) -> DriverReport:
    readings = []
    for number, position in _POSITIONS.items():
        index, whole = int(number[0]), "." not in number
        total, used = (_TOTAL, _IDLE) if whole else (_TOTAL // 2, 0)
        device = idle(
            f"amd:{number}",
            total,
            used,
            name="AMD Instinct MI300X OAM",
            model="MI300X",
            uuid=f"GPU-de{index}0c0ffee00000{index}",
            pci=f"0000:{0x05 + 0x20 * index:02x}:00.0",
            utilization=0 if whole else None,
            temperature=38,
            power=135.0,
            power_limit=750.0,
        )
        if number == "0":
            device = running(device, now, 88, job(now, 52110, "finetune.ipynb", 150, 7))
        elif number == "2":
            device = running(device, now, 40, own_job(now, 31))
        elif number == "3.0":
            # The sensors are the card's, and so the same on both partitions.
            busy = running(device, now, 30, job(now, 60342, "serve.ipynb", 44, 30))
            device = replace(busy, temperature=device.temperature, power=device.power)
        readings.append(DeviceReading(device, used, extra={"architecture": "gfx942", "position": position}))
    return DriverReport("amd", tuple(readings), versions=("driver 6.12.12",))


SIMULATIONS = {"amd": shared_host}
