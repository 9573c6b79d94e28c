"""Which builds of torch and JAX suit an AMD GPU, and why ROCm cannot start."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from accel_widget import system
from accel_widget.frameworks.contract import BAD_ADDRESS, KnownError
from accel_widget.frameworks.torch_build import (
    INSTALL_PAGE,
    NO_CODE,
    NO_DEVICE,
    TorchBuild,
    install_from_page,
    install_torch,
    is_linux_x86,
    minor_release,
)
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, set_variable, unset_variable
from accel_widget.text.outside import quoted
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import GPU_ACCESS_FIX, Software, jax_fix

# The index that has each release of torch. Source: RELEASE.md in pytorch/pytorch.
ROCM_FOR_TORCH: dict[tuple[int, ...], str] = {
    (2, 8): "6.4",
    (2, 9): "6.4",
    (2, 10): "7.1",
    (2, 11): "7.2",
    (2, 12): "7.2",
    (2, 13): "7.2",
}
# From this JAX on, its extras bring a ROCm of their own, from AMD's index. Source: its metadata and README.
_JAX_BRINGS_ROCM = (0, 12, 1)
_AMD_INDEX = "https://repo.amd.com/rocm/whl-multi-arch/"

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class AmdSoftware(Software):
    preference = 0
    no_device_fix = GPU_ACCESS_FIX
    jax_plugin, jax_extra = "rocm", "rocm7-local"
    variables = ("HSA_OVERRIDE_GFX_VERSION",)
    errors = (
        KnownError(
            r"\bHIP(?: error:)? out of memory|HIPBLAS_STATUS_ALLOC_FAILED|hipErrorOutOfMemory",
            "cuda",
            "out of memory",
        ),
        KnownError(r"HIP error: invalid device function|hipErrorNoBinaryForGpu", "cuda", causes=NO_CODE),
        KnownError(r"No HIP GPUs are available|no ROCm-capable device", "cuda", causes=NO_DEVICE),
        KnownError(
            r"HIP error: (?:an illegal memory access|unspecified launch failure|device-side assert)"
            r"|hipError(?:IllegalAddress|LaunchFailure|Assert)",
            "cuda",
            "spoils the context",
            usual_cause=BAD_ADDRESS,
            fix=Advice(
                "To find the line at fault, run the step on the CPU, or run this first after the restart:",
                set_variable("AMD_SERIALIZE_KERNEL", "3"),
            ),
        ),
        # Sources: ROCm/MIOpen#17 and #47, ROCm/tensorflow-upstream#82.
        KnownError(
            r"miopenStatus(?:AllocFailed|InternalError|UnknownError)|Memory not available to allocate buffer"
            r"|rocblas_status_(?:memory|internal)_error|HSA_STATUS_ERROR_OUT_OF_RESOURCES"
            r"|HIPBLAS_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR)",
            "cuda",
            "obscure",
        ),
        KnownError(r"\bHIP error: |\bhipError[A-Z]|\bHIPBLAS_STATUS_|\bmiopenStatus[A-Z]", "cuda", "unknown"),
    )
    start_errors = (
        KnownError(r"HIP error: invalid device function", "cuda", causes=("amd.bad-override",)),
        KnownError(
            r"HIP error: the operation cannot be performed in the present state"
            r"|libamdhip64\.so[.\d]*: cannot open shared object",
            "cuda",
        ),
        KnownError(
            r"error from hipGetDeviceCount|HSA_STATUS_ERROR_OUT_OF_RESOURCES", "cuda", causes=NO_DEVICE
        ),
    )

    def why_refused(self, request: int | None) -> Iterator[str]:
        if request is None:
            yield "Pinned host memory fails in these words too. Try `pin_memory=False`."
        # Source: pytorch/pytorch#175431.
        yield "ROCm has been seen to refuse small requests on a GPU with room. Try a restart."

    def works_with(self, torch: TorchBuild) -> bool:
        return torch.hip is not None

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        have = minor_release(torch)
        if (rocm := ROCM_FOR_TORCH.get(have)) and is_linux_x86():
            return install_torch(f"Install the build for ROCm {rocm}", torch, have, index=f"rocm{rocm}")
        return install_from_page("Install the ROCm build")

    def install_jax(self, report: DriverReport, torch: TorchBuild | None) -> Message:
        on_host = packages.release(system.text(system.path("/opt/rocm/.info/version")))[:1]
        if on_host == (7,) or packages.release(packages.version("jax")) < _JAX_BRINGS_ROCM:
            return super().install_jax(report, torch)
        return jax_fix(f"jax[{'rocm10' if on_host == (10,) else 'rocm'}]", "--extra-index-url", _AMD_INDEX)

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

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        """Source: ROCm/rocm-systems#5686."""
        if (value := environ.get(_OVERRIDE)) is None:
            return
        names = sorted({report.architecture(reading.device) or "" for reading in report.in_sight})
        # gfx90a is 9.0.10, and gfx1100 is 11.0.0.
        majors = {name.removeprefix("gfx")[:-2] for name in names}
        if not (version := re.fullmatch(r"\s*(\d+)\.\d+\.\d+", value)):
            problem = "is not a version such as 11.0.0"
        elif names and all(names) and version[1] not in majors:
            problem = f"is of another generation than this machine's {', '.join(names)}"
        else:
            return
        yield Finding(
            "amd.bad-override",
            "warning",
            f"{_OVERRIDE}={quoted(value)} {problem}, so ROCm may find no GPU, or crash on it.",
            Advice(
                "Remove it where it is set, or run this first after a restart:", unset_variable(_OVERRIDE)
            ),
        )


SOFTWARE = AmdSoftware
