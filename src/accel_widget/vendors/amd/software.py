"""Which builds of torch and JAX suit an AMD GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from accel_widget.frameworks.contract import KnownError
from accel_widget.frameworks.torch_build import INSTALL_PAGE, NO_CODE, NO_DEVICE, TorchBuild
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import GPU_ACCESS_FIX, Software


class AmdSoftware(Software):
    torch_fix = f"Install the ROCm build with the command that {INSTALL_PAGE} gives"
    preference = 0
    no_device_fix = GPU_ACCESS_FIX
    jax_plugin, jax_extra = "rocm", "rocm7-local"
    variables = ("HSA_OVERRIDE_GFX_VERSION",)
    errors = (
        KnownError(r"\bHIP(?: error:)? out of memory|HIPBLAS_STATUS_ALLOC_FAILED", "cuda", "out of memory"),
        KnownError(r"HIP error: invalid device function|hipErrorNoBinaryForGpu", "cuda", causes=NO_CODE),
        KnownError(r"No HIP GPUs are available|no ROCm-capable device", "cuda", causes=NO_DEVICE),
    )

    def works_with(self, torch: TorchBuild) -> bool:
        return torch.hip is not None

    def has_code(
        self, code: Sequence[str], architecture: str, torch: TorchBuild, environ: Mapping[str, str]
    ) -> bool | None:
        if any(name.startswith("HSA_OVERRIDE_GFX_VERSION") for name in environ):
            return None  # ROCm then takes the GPU for another one.
        targets = [name.partition(":")[0] for name in code if name.startswith("gfx")]
        if architecture in targets:
            return True
        # A target such as gfx11-generic covers a family whose members only the compiler knows.
        return False if targets and all(re.fullmatch(r"gfx[0-9a-f]{3,4}", name) for name in targets) else None

    def install_code(self, report: DriverReport, torch: TorchBuild, architecture: str) -> str:
        return f"Install a ROCm build of torch that has {architecture}, from {INSTALL_PAGE} or from AMD."
