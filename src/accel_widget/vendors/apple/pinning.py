"""Nothing can hide an Apple GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from accel_widget.model import Device, PinError
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan
from accel_widget.vendors.readings import DriverReport


class ApplePinning(Pinning):
    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        raise PinError(
            "An Apple GPU cannot be pinned or hidden: macOS has no setting for it, and every process sees "
            "the GPU. Use the device 'mps' in your code, or 'cpu' to keep off it."
        )

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        return dict.fromkeys(visible, "mps")
