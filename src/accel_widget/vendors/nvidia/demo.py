"""Simulated NVIDIA machines for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from accel_widget.model import Device, Memory
from accel_widget.vendors.nvidia.checks import RESET_REQUIRED, device_failure
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import GIB, MIB

_TOTAL, _USABLE = 81559 * MIB, 81079 * MIB
_VERSIONS = ("driver 550.90.07", "CUDA 12.4")
_EXTRA = {"driver": 550, "cuda": 12040, "architecture": "sm_90"}


def _identity(index: int) -> dict[str, Any]:
    return {
        "name": "NVIDIA H100 80GB HBM3",
        "model": "H100",
        "uuid": f"GPU-5eed000{index}-0000-4000-8000-000000000000",
        "pci": f"0000:{0x19 + 0x10 * index:02x}:00.0",
    }


def _h100(index: int) -> Device:
    figures = {"memory": Memory(_TOTAL, 0, _USABLE), "temperature": 31, "power": 70.0, "power_limit": 700.0}
    return idle(f"nvidia:{index}", _TOTAL, 0, **_identity(index), **figures)


def shared_host(now: float) -> DriverReport:
    gpus = [_h100(index) for index in range(8)]
    gpus[0] = running(gpus[0], now, 95, job(now, 3977, "llama-8b.ipynb", 62, 3), unlisted=9 * GIB)
    gpus[1] = running(gpus[1], now, 68, own_job(now, 41), job(now, 4121, None, 6.1, 50))
    gpus[4] = running(gpus[4], now, 30, job(now, 2210, "sweep.ipynb", 40, 9))
    gpus[6] = Device("nvidia:6", "nvidia", 6, state="unavailable", **_identity(6))
    fault = device_failure("nvidia:6", RESET_REQUIRED, "")
    return replace(report(gpus, *_VERSIONS, extra=_EXTRA), findings=(fault,))


def sliced_host(now: float) -> DriverReport:
    """Eight GPUs of seven slices each: 64 cards."""
    readings = []
    for index in range(8):
        gpu, slices = _h100(index), []
        shared = {"name": f"{gpu.name} MIG 1g.10gb", "model": gpu.model, "pci": gpu.pci, "utilization": None}
        for slot in range(7):
            uuid = f"MIG-5eed00{index}{slot}-0000-4000-8000-000000000000"
            part = idle(f"{gpu.id}.{slot}", 9984 * MIB, 9 * MIB, uuid=uuid, **shared)
            if (index, slot) == (0, 0):
                part = running(part, now, 0, own_job(now, 5.5))
            elif (index + slot) % 3 == 1:
                part = running(part, now, 0, job(now, 5000 + 7 * index + slot, "serve.ipynb", 2 + slot, 1))
            slices.append(DeviceReading(part, extra=_EXTRA))
        used = sum(part.device.memory.used or 0 for part in slices)
        memory = Memory(_TOTAL, used, _USABLE - used)
        gpu = replace(gpu, state="unavailable", memory=memory, utilization=None, holders=None)
        readings += [DeviceReading(gpu, split=True, extra=_EXTRA), *slices]
    return DriverReport("nvidia", tuple(readings), versions=_VERSIONS)


def rented_box(now: float) -> DriverReport:
    total = 15360 * MIB
    identity = {**_identity(0), "name": "Tesla T4", "model": "T4"}
    gpu = idle("nvidia:0", total, 0, temperature=37, power=10.0, power_limit=70.0, **identity)
    gpu = running(gpu, now, 60, own_job(now, 7.7))
    return report([gpu], *_VERSIONS, extra={**_EXTRA, "architecture": "sm_75"})


SIMULATIONS = {"nvidia": shared_host, "mig": sliced_host, "t4": rented_box}
