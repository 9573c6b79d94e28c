"""NVIDIA GPUs: read through NVML, pinned with CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from typing import TYPE_CHECKING

from accel_widget.vendors import system
from accel_widget.vendors.contract import Reader, Simulation, Vendor
from accel_widget.vendors.nvidia import checks, cuda
from accel_widget.vendors.nvidia import visibility as rules

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Nvidia(Vendor):
    name = "nvidia"
    title = "NVIDIA"
    runtime_name = "CUDA"
    torch_type = "cuda"
    variables = (rules.MASK, rules.ORDER)
    xla_type = "CUDA"
    is_gpu = True

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(rules.plan)
    smallest_pin = staticmethod(rules.smallest_pin)
    identify = staticmethod(rules.identify)
    runtime = staticmethod(cuda.runtime)
    mask_changed = staticmethod(cuda.forget_device_count)

    def present(self) -> bool:
        return bool(
            # Not nvidiactl: libcuda creates that one on a machine with no GPU too.
            system.entries(system.path("/dev"), r"nvidia\d+")
            or system.has_library("libnvidia-ml.so.1")
            or checks.is_jetson()
            or checks.cards_on_bus()
            or shutil.which("nvidia-smi")
            or os.path.exists(os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32", "nvml.dll"))
        )

    def reader(self) -> Reader:
        from accel_widget.vendors.nvidia.read import NvmlReader

        return NvmlReader()

    def works_with(self, torch: TorchBuild) -> bool:
        return torch.cuda is not None

    def verification(self) -> Verification:
        from accel_widget.vendors.nvidia.verification import NvidiaVerification

        return NvidiaVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.nvidia import demo

        return {"nvidia": demo.shared_host, "mig": demo.sliced_host}
