"""Simulated NVIDIA machines for `%accel demo`."""

from __future__ import annotations

from dataclasses import replace

from accel_widget.model import Device, Memory
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.simulation import job, own_job, running
from accel_widget.wording import GIB, MIB

_VERSIONS = ("driver 550.90.07", "CUDA 12.4")
_EXTRA = {"driver": 550, "cuda": 12040, "architecture": "sm_90"}


def _h100(index: int) -> Device:
    return Device(
        f"nvidia:{index}",
        "nvidia",
        index,
        name="NVIDIA H100 80GB HBM3",
        model="H100",
        uuid=f"GPU-5eed000{index}-0000-4000-8000-000000000000",
        pci=f"0000:{0x19 + 0x10 * index:02x}:00.0",
        state="free",
        exclusive=False,
        memory=Memory(81559 * MIB, 0, 81079 * MIB),
        utilization=0,
        temperature=31,
        power=70.0,
        power_limit=700.0,
        holders=(),
    )


def shared_host(now: float) -> DriverReport:
    devices = (
        running(_h100(0), now, 95, job(now, 4121, "llama-8b-sft.ipynb", 62, 3), unlisted=9 * GIB),
        running(_h100(1), now, 64, own_job(now, 40)),
        _h100(2),
    )
    return DriverReport(
        "nvidia", tuple(DeviceReading(device, extra=_EXTRA) for device in devices), versions=_VERSIONS
    )


def sliced_host(now: float) -> DriverReport:
    """Eight GPUs of seven slices each: 64 cards."""
    readings = []
    for index in range(8):
        parent = replace(_h100(index), state="unavailable", utilization=None, holders=None)
        slices = []
        for slot in range(7):
            part = replace(
                parent,
                id=f"{parent.id}.{slot}",
                parent=parent.id,
                name=f"{parent.name} MIG 1g.10gb",
                uuid=f"MIG-5eed00{index}{slot}-0000-4000-8000-000000000000",
                state="free",
                memory=Memory(9984 * MIB, 9 * MIB, 9975 * MIB),
                temperature=None,
                power=None,
                power_limit=None,
                holders=(),
            )
            if (index + slot) % 3 == 1:
                part = running(part, now, 0, job(now, 5000 + 7 * index + slot, "eval.ipynb", 2 + slot, 1))
            slices.append(DeviceReading(part, extra=_EXTRA))
        used = sum(part.device.memory.used or 0 for part in slices)
        parent = replace(parent, memory=Memory(81559 * MIB, used, 81079 * MIB - used))
        readings += [DeviceReading(parent, split=True, extra=_EXTRA), *slices]
    return DriverReport("nvidia", tuple(readings), versions=_VERSIONS)


SIMULATIONS = {"nvidia": shared_host, "mig": sliced_host}
