"""One vendor's devices, as the checks ask about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from accel_widget.model import Device
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Reading, Report, Vendor


class Hardware(NamedTuple):
    vendor: Vendor
    report: Report
    # The devices that work, with what this kernel sees of them. Never empty.
    readings: tuple[Reading, ...]

    @property
    def integrated(self) -> bool:
        return all(reading.integrated for reading in self.readings)

    @property
    def in_sight(self) -> tuple[Reading, ...]:
        """Those that no mask is known to hide."""
        return tuple(reading for reading in self.readings if reading.device.visible is not False)

    @property
    def noun(self) -> str:
        return f"{self.vendor.title} {'GPUs' if self.vendor.is_gpu else 'devices'}"

    @property
    def cuda(self) -> tuple[int, int] | None:
        """The newest CUDA that the driver knows."""
        number = next(filter(None, (reading.extra.get("cuda") for reading in self.report.readings)), None)
        return (number // 1000, number % 1000 // 10) if isinstance(number, int) else None

    def architecture(self, reading: Reading) -> str | None:
        """A slice has its GPU's."""
        family = (
            r for r in self.report.readings if r.device.id in (reading.device.id, reading.device.parent)
        )
        return next(filter(None, (r.extra.get("architecture") for r in family)), None)


def hardware(devices: Sequence[Device], reports: Sequence[Report]) -> tuple[Hardware, ...]:
    """A device that is unavailable is left out, since no framework is to blame for it."""
    seen = {device.id: device for device in devices}
    found = []
    for report in reports:
        readings = tuple(
            replace(reading, device=seen.get(reading.device.id, reading.device))
            for reading in report.readings
            if not reading.is_down
        )
        if readings:
            found.append(Hardware(VENDORS[report.vendor], report, readings))
    return tuple(found)
