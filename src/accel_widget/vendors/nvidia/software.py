"""Which builds of torch and JAX suit the driver and its GPUs. One newer than its table gives no finding."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accel_widget.frameworks.jax import JaxBuild
from accel_widget.frameworks.torch_build import (
    NEWEST_KNOWN,
    TorchBuild,
    host_architecture,
    install_from_page,
    install_torch,
    is_newer_than_tables,
    minor_release,
)
from accel_widget.model import Finding, Severity
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Message, pip, then_restart
from accel_widget.vendors.nvidia import errors as cuda_errors
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import GPU_ACCESS_FIX, Software, jax_fix, severity_for

# The oldest driver for each major version of CUDA. Within a major version, any toolkit runs.
# Source: docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
# Compute capabilities, as in sm_90. Source: DEVICE_REQUIREMENT in torch/cuda/__init__.py of torch 2.14.1.
NEWEST_CAPABILITY = 121
# Those of the Jetsons, whose code is theirs alone. 101 was renamed to 110.
JETSONS = ({53}, {62}, {72}, {87}, {101, 110})
# From this CUDA on, these Jetsons also run the code of ordinary GPUs.
UNIFIED_FROM, UNIFIED_JETSONS = (13, 2), (72, 87)
_OLDEST_JAX_CUDA = 12


class Wheels(NamedTuple):
    """One of PyTorch's indexes: its CUDA, the first and last torch known to be there, and their code."""

    cuda: tuple[int, int]
    first: tuple[int, ...]
    last: tuple[int, ...]
    capabilities: tuple[int, ...]

    def nearest(self, torch: tuple[int, ...]) -> tuple[int, ...]:
        return min(max(torch or self.last, self.first), self.last)


# By the host's architecture, best first. They serve only to choose a fix.
# Sources: PYTORCH_RELEASES_CODE_CC in that file; RELEASE.md; pytorch/pytorch#172663, #178665 and #190385.
CUDA_WHEELS = {
    "x86_64": (
        Wheels((13, 0), (2, 9), (2, 15), (75, 80, 86, 90, 100, 120)),
        Wheels((13, 2), (2, 12), NEWEST_KNOWN, (75, 80, 86, 90, 100, 120)),
        Wheels((12, 6), (2, 6), (2, 14), (50, 60, 70, 75, 80, 86, 90)),
        Wheels((12, 8), (2, 7), (2, 11), (75, 80, 86, 90, 100, 120)),
        Wheels((11, 8), (2, 0), (2, 7), (37, 50, 60, 70, 75, 80, 86, 90)),
    ),
    "aarch64": (
        Wheels((13, 0), (2, 9), (2, 15), (80, 90, 100, 110, 120)),
        Wheels((13, 2), (2, 12), NEWEST_KNOWN, (80, 90, 100, 110, 120)),
        Wheels((12, 6), (2, 9), (2, 14), (80, 90)),
        Wheels((12, 8), (2, 9), (2, 11), (80, 90, 100, 120)),
    ),
}


class NvidiaSoftware(Software):
    preference = 0
    no_device_fix = GPU_ACCESS_FIX
    jax_plugin = "cuda"
    bindings = ("nvidia-ml-py",)
    mask_words = ("void", "NoDevFiles", "PCI_BUS_ID", "FASTEST_FIRST")
    errors = cuda_errors.ERRORS
    start_errors = cuda_errors.START_ERRORS
    start_signs = cuda_errors.START_SIGNS

    def works_with(self, torch: TorchBuild) -> bool:
        return torch.cuda is not None

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        fix = _install("Install", report, torch)
        return fix or install_from_page("Install a build for these GPUs and their driver")

    def check_torch(self, report: DriverReport, torch: TorchBuild) -> Iterator[Finding]:
        if clauses := _outdates(release(torch.cuda), report):
            cause, update = clauses
            fix = _install(f"{update} Or install", report, torch) or update
            yield Finding(
                "torch.driver-too-old", severity_for(report), f"torch {torch.version} {cause}.", fix
            )

    def has_code(
        self, code: Sequence[str], architecture: str, torch: TorchBuild, environ: Mapping[str, str]
    ) -> bool | None:
        return runs(code, architecture, release(torch.cuda))

    def install_jax(self, report: DriverReport, torch: TorchBuild | None) -> Message:
        if sys.platform == "win32":
            return "Its CUDA plugin is only for Linux. If you use JAX, work in WSL."
        return jax_fix(f"jax[cuda{_jax_cuda(report, torch)}]")

    def check_jax(self, report: DriverReport, jax: JaxBuild, severity: Severity) -> Iterator[Finding]:
        builds = (release(name.partition("cuda")[2]) for name in jax.plugins if "cuda" in name)
        needed = min(builds, default=())
        if clauses := _outdates(needed, report):
            cause, update = clauses
            fix: Message = update
            if _driver_cuda(report) >= (_OLDEST_JAX_CUDA,):
                fix = then_restart(
                    f"{update} Or change to the plugin for CUDA {_OLDEST_JAX_CUDA}",
                    pip("uninstall", "-y", f"jax-cuda{needed[0]}-plugin", f"jax-cuda{needed[0]}-pjrt"),
                    pip("install", "-U", f"jax[cuda{_OLDEST_JAX_CUDA}]"),
                )
            yield Finding("jax.driver-too-old", severity, f"JAX {jax.version} {cause}.", fix)

    def why_no_start(self, said: str, report: DriverReport) -> Finding | None:
        return cuda_errors.why_no_start(said, report) or super().why_no_start(said, report)

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        return cuda_errors.check_start(report)

    def why_refused(self, request: int | None) -> Iterator[str]:
        if request is None:  # Sources: microsoft/WSL#8447 and #14078.
            yield "Pinned host memory fails in these words too, and WSL has little. Try `pin_memory=False`."
        yield "CUDA also needs address space, so check that `ulimit -v` is unlimited."
        yield "MPS, a shared virtual GPU or WSL can allow a process less than the driver shows as free."

    def is_safe_to_list(self, report: DriverReport) -> bool:
        # Under MPS, a client's first call starts a server that takes the GPUs.
        return not any(reading.extra.get("mps") for reading in report.readings)


def _driver_cuda(report: DriverReport) -> tuple[int, ...]:
    """The newest CUDA that the driver knows. Empty: unknown."""
    number = next(filter(None, (reading.extra.get("cuda") for reading in report.readings)), None)
    return (number // 1000, number % 1000 // 10) if isinstance(number, int) else ()


def _jax_cuda(report: DriverReport, torch: TorchBuild | None) -> int:
    """That of torch, since the cuDNN and NCCL wheels for two CUDAs overwrite each other.

    Else 12, which every later driver runs. 13 leaves out GPUs before Turing, and needs Python 3.11.
    """
    follows_torch = torch and release(torch.cuda)[:1] == (13,) and _driver_cuda(report) >= (13,)
    return 13 if follows_torch and sys.version_info >= (3, 11) else _OLDEST_JAX_CUDA


def _outdates(needed: tuple[int, ...], report: DriverReport) -> tuple[str, str] | None:
    """For a CUDA that is too new for the driver: a clause that says so, and the fix by the driver."""
    driver = _driver_cuda(report)
    if not needed or not driver or needed[0] <= driver[0] or needed[0] not in OLDEST_DRIVER:
        return None
    return (
        f"is built for CUDA {dotted(needed)}, but the driver ends at CUDA {dotted(driver)}",
        f"Have the driver updated to {OLDEST_DRIVER[needed[0]]} or later.",
    )


def _install(verb: str, report: DriverReport, torch: TorchBuild) -> Message | None:
    """The user's own release of torch if it can be had, else a later one, else the least downgrade."""
    have = minor_release(torch)
    suitable = list(_suitable_wheels(report))
    if not suitable or is_newer_than_tables(torch):
        return None
    best = max(suitable, key=lambda wheels: (wheels.nearest(have) == have, min(wheels.last, have)))
    goal = f"{verb} the build for CUDA {dotted(best.cuda)}"
    index = "cu{}{}".format(*best.cuda)
    return install_torch(goal, torch, best.nearest(have), index=index)


def _suitable_wheels(report: DriverReport) -> Iterator[Wheels]:
    """Those for this host that the driver can run, and that have code for every GPU in sight."""
    driver = _driver_cuda(report)
    needed = set(filter(None, (report.architecture(r.device) for r in report.in_sight or report.working)))
    for wheels in CUDA_WHEELS.get(host_architecture(), ()):
        code = [f"sm_{capability}" for capability in wheels.capabilities]
        if driver and wheels.cuda[0] <= driver[0] and all(runs(code, name, wheels.cuda) for name in needed):
            yield wheels


def runs(code: Sequence[str], architecture: str, cuda: tuple[int, ...]) -> bool | None:
    """`code` is the build's list, as in sm_90 or compute_90. None: it cannot be told."""
    device = re.fullmatch(r"sm_([0-9]{2,3})", architecture)
    parts = [re.fullmatch(r"(sm|compute)_([0-9]{2,3})([af]?)", name) for name in code]
    if device is None or int(device[1]) > NEWEST_CAPABILITY or not parts or not all(parts):
        return None
    return any(_fits(part[1], int(part[2]), part[3], int(device[1]), cuda) for part in parts if part)


def _fits(kind: str, code: int, suffix: str, device: int, cuda: tuple[int, ...]) -> bool:
    if code == device or any({code, device} <= names for names in JETSONS):
        return True
    if suffix == "a" or code > device:
        return False
    if kind == "compute" and not suffix:
        return True  # The driver compiles PTX for any later GPU.
    apart = {number for names in JETSONS for number in names}
    unified = device in UNIFIED_JETSONS and cuda >= UNIFIED_FROM
    return code // 10 == device // 10 and code not in apart and (unified or device not in apart)


SOFTWARE = NvidiaSoftware
