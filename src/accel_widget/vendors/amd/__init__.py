"""AMD GPUs: read through the kernel driver's sysfs, pinned with HIP_VISIBLE_DEVICES."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.vendors.amd import amdgpu, kfd
from accel_widget.vendors.amd import visibility as rules
from accel_widget.vendors.amd.hip import Hip
from accel_widget.vendors.contract import Mask, Reader, Report, Runtime, Simulation, Vendor

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Amd(Vendor):
    name = "amd"
    title = "AMD"
    runtime_name = "ROCm"
    torch_type = "cuda"
    variables = (rules.HIP, rules.CUDA, rules.ROCR)
    borrowed_variables = (rules.CUDA,)
    xla_type = "ROCM"
    is_gpu = True

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(rules.plan)
    identify = staticmethod(rules.identify)

    def __init__(self) -> None:
        self._hip = Hip()

    def present(self) -> bool:
        return kfd.lists_a_gpu() or bool(amdgpu.compute_cards())

    def reader(self) -> Reader:
        from accel_widget.vendors.amd.read import SysfsReader

        return SysfsReader()

    def runtime(self) -> Runtime:
        return self._hip.runtime()

    def mask_changed(self) -> None:
        self._hip.note_mask()

    def works_with(self, torch: TorchBuild) -> bool:
        return torch.hip is not None

    def torch_names(self, visible: Sequence[str], mask: Mask, report: Report) -> Mapping[str, str]:
        return super().torch_names(rules.surely_placed(visible, report), mask, report)

    def verification(self) -> Verification:
        from accel_widget.vendors.amd.verification import AmdVerification

        return AmdVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.amd import demo

        return {"amd": demo.shared_host}
