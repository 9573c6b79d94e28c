"""Simulated NVIDIA machines for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import idle, job, own_job, report, running
from accel_widget.wording import GIB, MIB

_TOTAL, _USABLE = 81559 * MIB, 81079 * MIB
_VERSIONS = ("driver 550.90.07", "CUDA 12.4")
_EXTRA = {"driver": 550, "cuda": 12040, "architecture": "sm_90"}


def _h100(index: int) -> Device:
    return idle(
        f"nvidia:{index}",
        _TOTAL,
        0,
        name="NVIDIA H100 80GB HBM3",
        model="H100",
        uuid=f"GPU-5eed000{index}-0000-4000-8000-000000000000",
        pci=f"0000:{0x19 + 0x10 * index:02x}:00.0",
        memory=Memory(_TOTAL, 0, _USABLE),
        temperature=31,
        power=70.0,
        power_limit=700.0,
    )


def shared_host(now: float) -> DriverReport:
    theirs = running(_h100(0), now, 95, job(now, 4121, "llama-8b-sft.ipynb", 62, 3), unlisted=9 * GIB)
    return report([theirs, running(_h100(1), now, 64, own_job(now, 40)), _h100(2)], *_VERSIONS, extra=_EXTRA)


def sliced_host(now: float) -> DriverReport:
    """Eight GPUs of seven slices each: 64 cards."""
    readings = []
    for index in range(8):
        gpu, slices = _h100(index), []
        shared = {"name": f"{gpu.name} MIG 1g.10gb", "model": gpu.model, "pci": gpu.pci, "utilization": None}
        for slot in range(7):
            uuid = f"MIG-5eed00{index}{slot}-0000-4000-8000-000000000000"
            part = idle(f"{gpu.id}.{slot}", 9984 * MIB, 9 * MIB, uuid=uuid, **shared)
            if (index + slot) % 3 == 1:
                part = running(part, now, 0, job(now, 5000 + 7 * index + slot, "eval.ipynb", 2 + slot, 1))
            slices.append(DeviceReading(part, extra=_EXTRA))
        used = sum(part.device.memory.used or 0 for part in slices)
        memory = Memory(_TOTAL, used, _USABLE - used)
        gpu = replace(gpu, state="unavailable", memory=memory, utilization=None, holders=None)
        readings += [DeviceReading(gpu, split=True, extra=_EXTRA), *slices]
    return DriverReport("nvidia", tuple(readings), versions=_VERSIONS)


SIMULATIONS = {"nvidia": shared_host, "mig": sliced_host}
