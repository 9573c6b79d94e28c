"""The GPU of Apple silicon: read through ioreg and sysctl. Nothing can hide it, so it has no pin."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.model import Device, PinError
from accel_widget.vendors import system
from accel_widget.vendors.apple import macos
from accel_widget.vendors.contract import Mask, Plan, Reader, Report, Runtime, Simulation, Vendor, Visibility

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Apple(Vendor):
    name = "apple"
    title = "Apple"
    runtime_name = "Metal"
    torch_type = "mps"
    variables = ()
    is_gpu = True

    def present(self) -> bool:
        # Python's architecture proves nothing: under Rosetta it is x86_64.
        return os.path.exists(system.path(macos.VERSION_FILE))

    def reader(self) -> Reader:
        from accel_widget.vendors.apple.read import AppleReader

        return AppleReader()

    def visibility(self, mask: Mask, report: Report) -> Visibility:
        everything = tuple(device.id for device in report.devices)
        return Visibility(everything, everything)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: Report) -> Plan:
        raise PinError(
            "An Apple GPU cannot be pinned or hidden: macOS has no setting for it, and every process sees "
            "the GPU. Use the device 'mps' in your code, or 'cpu' to keep off it."
        )

    def runtime(self) -> Runtime:
        # With no mask to latch, a start changes nothing.
        return Runtime("absent")

    def identify(self, identities: Sequence[str], report: Report) -> tuple[str, ...] | None:
        return tuple(device.id for device in report.devices)

    def works_with(self, torch: TorchBuild) -> bool:
        return self.present() and macos.has_mps(torch.version)

    def torch_names(self, visible: Sequence[str], mask: Mask, report: Report) -> Mapping[str, str]:
        return dict.fromkeys(visible, self.torch_type)

    def verification(self) -> Verification:
        from accel_widget.vendors.apple.verification import AppleVerification

        return AppleVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.apple import demo

        return {"apple": demo.laptop}
