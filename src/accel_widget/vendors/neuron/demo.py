"""A simulated Inferentia machine for `%accel demo`."""

from __future__ import annotations

from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import GIB

_MODEL = {"name": "Inferentia2", "model": "Inferentia2", "exclusive": True, "utilization": None}
_JOBS = {0: ("serve.ipynb", 27, 30), 1: ("serve.ipynb", 27, 30), 4: ("embed.ipynb", 6, 0.5)}


def shared_host(now: float) -> DriverReport:
    devices = [idle(f"neuron:{index}", 32 * GIB, 0, **_MODEL) for index in range(6)]
    for index, work in _JOBS.items():
        devices[index] = running(devices[index], now, 70, job(now, 6100 + index // 2, *work))
    devices[2] = running(devices[2], now, 70, own_job(now, 19))
    return report(devices, "driver 2.24.7.0", extra={"cores": 2})


SIMULATIONS = {"neuron": shared_host}
