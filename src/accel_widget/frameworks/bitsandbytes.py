"""bitsandbytes, from its files alone: importing it starts CUDA."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accel_widget import system
from accel_widget.frameworks.checking import Build, Check, Setup
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.frameworks.torch_build import WRONG_BUILD
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import pip, then_restart
from accel_widget.text.outside import quoted

_OVERRIDE = "BNB_CUDA_VERSION"
# Up to here it loads only the binary of torch's very CUDA. 0.50 takes any of the same major version.
_EXACT_UNTIL = (0, 48)


def _installed() -> Build | None:
    found = packages.providers("bitsandbytes")
    return Build("bitsandbytes", found[0].version, None, None, found) if found else None


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    folder = build.providers[0].metadata.parent / "bitsandbytes"
    files = " ".join(file.name for file in system.entries(folder, r"libbitsandbytes_.*"))
    if not (files and setup.torch):  # An editable install keeps its files elsewhere.
        return
    binaries = re.findall(r"_cuda(\d+)", files)
    cuda = packages.release(setup.torch.cuda)[:2]
    upgrade = then_restart("Upgrade it", pip("install", "-U", "bitsandbytes"))
    lack = None
    if setup.on("ROCM") and setup.torch.hip and "_rocm" not in files and "_hip" not in files:
        lack, fix = f"torch's {setup.torch.toolkit}", upgrade
    elif setup.on("CUDA") and len(cuda) == 2 and (override := setup.environ.get(_OVERRIDE)):
        if override not in binaries:
            lack = f"{_OVERRIDE}={quoted(override)}"
            fix = then_restart(f"Remove {_OVERRIDE} where it is set")
    elif setup.on("CUDA") and len(cuda) == 2 and f"{cuda[0]}{cuda[1]}" not in binaries:
        is_exact = packages.release(build.version)[:2] <= _EXACT_UNTIL
        if is_exact or not any(binary.startswith(str(cuda[0])) for binary in binaries):
            lack, fix = f"torch's {setup.torch.toolkit}", upgrade
    if lack:
        message = f"bitsandbytes {build.version} has no binary for {lack}, so it cannot use a GPU."
        yield Finding("bitsandbytes.no-binary", "warning", message, fix)


FRAMEWORK = Framework(
    (
        KnownError(
            r"libbitsandbytes_\w+\.(?:so|dll)|CUDA Setup failed despite GPU being available"
            r"|CPU-only version of bitsandbytes|CUDA is required but not available for bitsandbytes",
            "cuda",
            causes=("bitsandbytes.no-binary", "mask.hides-all", "vendor", *WRONG_BUILD),
        ),
    )
)
CHECK = Check("bitsandbytes", "bitsandbytes", _installed, _findings)
