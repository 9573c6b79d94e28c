"""Whether torch-npu suits the installed CANN, and why CANN cannot start."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from accel_widget import system
from accel_widget.frameworks.contract import Allocator, KnownError
from accel_widget.frameworks.torch_allocator import caching_allocator
from accel_widget.frameworks.torch_build import WRONG_BUILD, WRONG_PLUGIN, TorchBuild, install_torch
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Message
from accel_widget.vendors.ascend import PLUGIN
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software

# The CANN for which each release of torch-npu was made. Source: COMPATIBILITY.md in Ascend/pytorch.
CANN_FOR_NPU = {
    release: cann
    for cann, releases in {
        (9, 1): "2.12.0.post2 2.12.0 2.11.0.post2 2.11.0 2.10.0.post6 2.10.0.post4 2.9.0.post8 2.9.0.post6 "
        "2.7.1.post10 2.7.1.post8",
        (9, 0): "2.10.0 2.9.0.post2 2.8.0.post4 2.7.1.post4",
        (8, 5): "2.9.0 2.8.0.post2 2.7.1.post2 2.6.0.post5",
        (8, 3): "2.8.0 2.7.1 2.6.0.post3 2.1.0.post17",
        (8, 2): "2.6.0 2.5.1.post1 2.1.0.post13",
        (8, 1): "2.5.1",
    }.items()
    for release in releases.split()
}

_START_SIGNS = {
    # Source: vllm-project/vllm-ascend#262 and #152.
    r"lib(?:hccl|ascendcl|atb)\.so: cannot open shared object": Finding(
        "ascend.libraries-missing",
        "error",
        "CANN's libraries are not on the loader's path.",
        "Install CANN if it is missing, and start Jupyter from a shell in which its set_env.sh has been "
        "sourced. libatb.so comes with NNAL, which has a set_env.sh of its own.",
    ),
    r"libascend_hal\.so: cannot open shared object": Finding(
        "ascend.libraries-missing",
        "error",
        "The Ascend driver's libraries are not on the loader's path.",
        "Start Jupyter with /usr/local/Ascend/driver/lib64/driver in LD_LIBRARY_PATH. A container needs "
        "/usr/local/Ascend/driver mounted from its host.",
    ),
}


class AscendSoftware(Software):
    torch_needs = (PLUGIN.distribution,)
    preference = 2
    errors = (
        KnownError(r"\bNPU out of memory", "npu", "out of memory"),
        KnownError(
            r"No module named 'torch_npu'|at start of device string: npu|'torch' has no attribute 'npu'",
            "npu",
            causes=WRONG_BUILD,
        ),
        KnownError(r"torch_npu.{0,300}undefined symbol", causes=WRONG_PLUGIN),
        # Source: vllm-project/vllm-ascend#1993.
        KnownError(
            r"\bEL0004\b.{0,80}?Failed to allocate memory|(?:error code is|runtime result =) 207001\b",
            "npu",
            "maybe out of memory",
        ),
        KnownError(r"NPU function error: ", "npu", "unknown"),
    )
    start_signs = _START_SIGNS
    start_errors = (
        KnownError("|".join(start_signs), "npu"),
        KnownError(
            r"\b(?:aclInit|aclrtSetDevice)\b.{0,200}?\b[125]0[07]\d{3}\b",
            "npu",
            causes=("mask.hides-all", "vendor", "mask.invalid", "torch.plugin-driver-mismatch"),
        ),
    )

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        pair = PLUGIN.release_for(torch.version)
        return install_torch("Install torch-npu", torch, packages.release(pair), f"torch-npu=={pair}.*")

    def check_plugin(
        self, version: str, environ: Mapping[str, str], report: DriverReport
    ) -> tuple[str, str] | None:
        needs = CANN_FOR_NPU.get(version.partition("+")[0])
        have = _cann_version(environ)
        if needs is None or not () < packages.release(have)[:2] < needs:
            return None
        cann = f"CANN {packages.dotted(needs)}"
        fix = f"Install {cann} with its driver, or the torch-npu that Ascend lists for CANN {have}."
        return f"{cann}, but CANN is {have}", fix

    def allocator(self) -> Allocator | None:
        return caching_allocator("torch_npu.npu")


def _cann_version(environ: Mapping[str, str]) -> str | None:
    """The version of the Ascend toolkit that this environment is set up for."""
    home = environ.get("ASCEND_HOME_PATH") or environ.get("ASCEND_TOOLKIT_HOME")
    for folder in system.entries(Path(home), r".+-linux") if home else ():
        info = system.text(folder / "ascend_toolkit_install.info") or ""
        if match := re.search(r"^version=([\w.]+)", info, re.M):
            return match[1]
    return None


SOFTWARE = AscendSoftware
