"""Which torch suits an Intel GPU, the memory figures that it has, and why SYCL cannot start."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from accel_widget import log
from accel_widget.frameworks.contract import Allocator, KnownError
from accel_widget.frameworks.torch_allocator import caching_allocator
from accel_widget.frameworks.torch_build import (
    NO_DEVICE,
    WRONG_BUILD,
    TorchBuild,
    host_architecture,
    install_torch,
    minor_release,
)
from accel_widget.model import Device, Finding, Memory
from accel_widget.system import packages
from accel_widget.text.advice import Message
from accel_widget.text.host import this_kernel
from accel_widget.text.outside import outside
from accel_widget.vendors.intel import layout
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import FrameworkMemory, Software
from accel_widget.wording import GIB, listed

# torch's total leaves out about a twentieth of the card, and its free figure stops at that total.
_HELD_BACK = 0.07
# torch.xpu.mem_get_info needs this torch, built with this SYCL compiler.
# Sources: pytorch/pytorch#141230 and #162564.
_MEMORY_FROM_TORCH, _MEMORY_FROM_SYCL = (2, 6), 20250000
# An Arc A750 stops a little short of 4 GiB.
_LARGEST_BLOCK = 3.5 * GIB
_BACKENDS = ("level_zero", "ext_oneapi_level_zero", "opencl", "hip", "fpga")

_START_SIGNS = {
    # Source: pytorch/pytorch#149953.
    r"version .LIBUR_LOADER_[\d.]+. not found|libsycl\.so[.\d]*: undefined symbol": Finding(
        "intel.oneapi-clash",
        "error",
        "The libraries of two releases of oneAPI are mixed: the framework brings its own, and others "
        "come first on the loader's path.",
        "Start Jupyter from a shell in which oneAPI's setvars.sh has not been sourced.",
    ),
}


class IntelSoftware(Software):
    preference = 3
    no_device_fix = "Install Intel's compute runtime for Level Zero (libze-intel-gpu1 and libze1 on Ubuntu)."
    jax_plugin, jax_extra, jax_from = "oneapi", "oneapi", (0, 12, 1)
    other_jax_plugins = ("intel_extension_for_openxla",)
    frameworks = ("dpctl",)
    mask_words = (*_BACKENDS, "FLAT", "COMPOSITE", "COMBINED")
    errors = (
        KnownError(r"\bXPU out of memory|_ERROR_OUT_OF_DEVICE_MEMORY", "xpu", "out of memory"),
        KnownError(
            r"Torch not compiled with XPU enabled|not linked with support for xpu",
            "xpu",
            causes=(*WRONG_BUILD, "vendor"),
        ),
        KnownError(r"No XPU devices are available|XPU device count is zero", "xpu", causes=NO_DEVICE),
        KnownError(
            r"'torch\.xpu' has no attribute 'mem_get_info'|SYCL compiler version 2025",
            causes=("torch.xpu-no-memory",),
        ),
        # Sources: intel/compute-runtime#617 and #957.
        KnownError(
            r"(?:UR_RESULT_ERROR|PI_ERROR|CL)_OUT_OF_RESOURCES|Native API returns: -99[79]", "xpu", "obscure"
        ),
        KnownError(r"\b(?:UR|ZE)_RESULT_ERROR_[A-Z]|Native API failed", "xpu", "unknown"),
    )
    start_signs = _START_SIGNS
    start_errors = (
        KnownError("|".join(start_signs), "xpu"),
        KnownError(
            r"(?:UR|ZE)_RESULT_ERROR_DEVICE_LOST|SyclDeviceCreationError: Could not create",
            "xpu",
            causes=("mask.hides-all", "vendor", "mask.invalid"),
        ),
    )

    def why_refused(self, request: int | None) -> Iterator[str]:
        # Sources: intel/compute-runtime#627, intel/intel-xpu-backend-for-triton#7477.
        if request is None or request >= _LARGEST_BLOCK:
            yield "Some Intel GPUs, such as the Arc A770, refuse any one block of 4 GiB. Split the tensor."

    def works_with(self, torch: TorchBuild) -> bool:
        # Early builds do not name their toolkit, and before those the backend came with Intel's extension.
        return (
            torch.xpu is not None
            or (torch.folder / "lib/libtorch_xpu.so").exists()
            or "xpu" in (packages.version("intel-extension-for-pytorch") or "")
        )

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        if host_architecture() != "x86_64":
            return "PyTorch publishes its XPU build only for x86-64. On this host, build it from source."
        release = max(minor_release(torch), _MEMORY_FROM_TORCH)
        return install_torch("Install the XPU build", torch, release, index="xpu")

    def check_torch(self, report: DriverReport, torch: TorchBuild) -> Iterator[Finding]:
        if () < packages.release(torch.version) < _MEMORY_FROM_TORCH:
            why = f"it came with torch {packages.dotted(_MEMORY_FROM_TORCH)}"
        elif re.fullmatch(r"\d{8}", torch.xpu or "") and int(torch.xpu or "") < _MEMORY_FROM_SYCL:
            why = "it needs a build made with oneAPI 2025.0 or later"
        else:
            return
        message = f"torch {torch.version} has no working torch.xpu.mem_get_info(): {why}."
        yield Finding("torch.xpu-no-memory", "warning", message, self.install_torch(report, torch))

    def allocator(self) -> Allocator | None:
        return caching_allocator("torch.xpu")

    def measure(self, report: DriverReport, visible: Sequence[str]) -> FrameworkMemory:
        """mem_get_info creates a context, so it is asked only where torch has one already."""
        xpu: Any = sys.modules.get("torch.xpu")
        taken = list(layout.torch_names(visible, report))
        wanted = [
            d for d in report.devices if d.id in taken and d.memory.used is None and d.state != "unavailable"
        ]
        try:
            # With another count, torch's numbers are not the ones that we think.
            if not wanted or xpu is None or not xpu.is_initialized() or xpu.device_count() != len(taken):
                return FrameworkMemory()
            reserved = {device.id: xpu.memory_reserved(taken.index(device.id)) for device in wanted}
        except Exception:  # A torch that is half imported, or too old to count its memory.
            log.swallowed()
            return FrameworkMemory()
        memory: dict[str, Memory] = {}
        failures: dict[str, str] = {}
        for device in (device for device in wanted if reserved[device.id]):
            try:
                free, total = xpu.mem_get_info(taken.index(device.id))
                memory[device.id] = _checked(device, int(free), int(total), reserved[device.id])
            except Exception as error:  # Absent before torch 2.6, and refused by some builds and cards.
                log.swallowed()
                failures[device.id] = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        why = "; ".join(dict.fromkeys(reason.rstrip(".") for reason in failures.values()))
        message = f"torch.xpu.mem_get_info cannot tell the usage of {listed(failures)}: {outside(why)}."
        fix = f"The GPU still works. torch.xpu.memory_reserved() gives {this_kernel()}'s own share."
        finding = Finding("intel.torch-usage-unknown", "info", message, fix)
        return FrameworkMemory(memory, (finding,) if failures else ())


def _checked(device: Device, free: int, total: int, reserved: int) -> Memory:
    """On some cards the free figure never changes."""
    if not 0 < free < total or not reserved <= min(total, total - free + _HELD_BACK * total):
        raise ValueError("its figure does not count the memory that torch itself holds")
    if not device.memory.shared and total < 0.75 * (device.memory.total or 0):
        raise ValueError("it sees only part of the card")
    used = max(total - free, reserved)
    return Memory(total, used, total - used, device.memory.shared)


SOFTWARE = IntelSoftware
