"""Intel GPUs: read through Level Zero Sysman and DRM fdinfo, pinned with a mask and a selector."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.model import Device
from accel_widget.software import packages
from accel_widget.vendors import system
from accel_widget.vendors.contract import Mask, Plan, Reader, Report, Simulation, Vendor, Visibility
from accel_widget.vendors.intel import framework, names, sysfs

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification

_COMPUTE_DRIVER = "libze_intel_gpu.so.1"


class Intel(Vendor):
    name = "intel"
    title = "Intel"
    runtime_name = "The Intel GPU runtime"
    torch_type = "xpu"
    variables = (names.MASK, names.SELECTOR, names.HIERARCHY, names.ORDER, names.NOSET)
    layout_variables = (names.HIERARCHY, names.ORDER)
    xla_type = "XPU"
    is_gpu = True

    runtime = staticmethod(framework.runtime)
    measure = staticmethod(framework.measure)

    def present(self) -> bool:
        functions = sysfs.functions()
        if not all(function.integrated for function in functions):
            return True
        # Most Intel processors have graphics, which is an accelerator only with the compute driver.
        # WSL has no PCI function for a GPU.
        return bool(functions or os.path.exists(system.path("/dev/dxg"))) and (
            system.has_library(_COMPUTE_DRIVER) or os.path.exists(f"{sys.prefix}/lib/{_COMPUTE_DRIVER}")
        )

    def reader(self) -> Reader:
        from accel_widget.vendors.intel.read import IntelReader

        return IntelReader()

    def visibility(self, mask: Mask, report: Report) -> Visibility:
        from accel_widget.vendors.intel.visibility import visibility

        return visibility(mask, report)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: Report) -> Plan:
        from accel_widget.vendors.intel.pinning import plan

        return plan(chosen, inherited, report)

    def in_runtime_order(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        from accel_widget.vendors.intel.pinning import in_runtime_order

        return in_runtime_order(chosen, report)

    def torch_names(self, visible: Sequence[str], mask: Mask, report: Report) -> Mapping[str, str]:
        return framework.torch_names(visible, report)

    def identify(self, identities: Sequence[str], report: Report) -> tuple[str, ...] | None:
        return None  # `runtime` gives none: asking SYCL for its devices could be what starts it.

    def works_with(self, torch: TorchBuild) -> bool:
        # Early builds do not name their toolkit, and before those the backend came with Intel's extension.
        return (
            torch.xpu is not None
            or (torch.folder / "lib/libtorch_xpu.so").exists()
            or "xpu" in (packages.version("intel-extension-for-pytorch") or "")
        )

    def verification(self) -> Verification:
        from accel_widget.vendors.intel.verification import IntelVerification

        return IntelVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.intel import demo

        return {"intel": demo.shared_host}
