"""A simulated Ascend machine for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import MIB

_TOTAL, _IDLE = 65536 * MIB, 3200 * MIB
_MODEL = {"name": "910B3", "model": "910B3", "temperature": 36, "power": 92.0}
_JOBS = {0: ("finetune.ipynb", 52, 7), 1: ("finetune.ipynb", 52, 7), 5: (None, 21, 60)}


def shared_host(now: float) -> DriverReport:
    addresses = (f"0000:{0xC1 - 0x40 * (index // 2) + index % 2:02x}:00.0" for index in range(8))
    chips = [idle(f"ascend:{index}", _TOTAL, _IDLE, pci=pci, **_MODEL) for index, pci in enumerate(addresses)]
    holders = {index: job(now, 5200 + index, *work) for index, work in _JOBS.items()} | {2: own_job(now, 33)}
    for index, holder in holders.items():
        # The limit only scales the simulated draw: npu-smi shows none.
        busy = running(replace(chips[index], power_limit=350.0), now, 75, holder)
        chips[index] = replace(busy, power_limit=None)
    return report(chips, "npu-smi 25.2.0", baseline=_IDLE)


SIMULATIONS = {"ascend": shared_host}
