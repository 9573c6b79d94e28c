"""Neuron devices as the kernel driver shows them (aws-neuron-driver's neuron_sysfs_metrics.c).

neuron-ls is never run: it counts as a user of the devices, and older releases fail when two run at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from accel_widget import system

NODES = r"/dev/neuron\d+"


@dataclass(frozen=True)
class Chip:
    name: str | None = None
    # Physical cores. The core_count file would say the same, but only to root.
    cores: int | None = None
    used: int | None = None
    uncorrected_errors: int = 0


def driver_version() -> str | None:
    return system.text(system.path("/sys/module/neuron/version"))


def read(folder: Path) -> Chip:
    cores = system.entries(folder, r"neuron_core[0-9]+")
    # `total` is what is in use now. `present` is only the size of the last allocation or release.
    amounts = [system.number(core / "stats/memory_usage/device_mem/total") for core in cores]
    known = [amount for amount in amounts if amount is not None and 0 <= amount < 2**50]
    # These two ask the device's firmware, which can hang.
    errors = (system.number(folder / f"stats/hardware/{kind}_ecc_uncorrected") for kind in ("mem", "sram"))
    return Chip(
        name=system.text(folder / "info/architecture/device_name") or None,
        cores=len(cores) or None,
        used=sum(known) if cores and len(known) == len(cores) else None,
        uncorrected_errors=sum(count or 0 for count in errors),
    )
