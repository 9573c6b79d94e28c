"""Whether torchvision and torchaudio were built for the installed torch. From their files alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from accel_widget.frameworks.torch_build import WHEEL_INDEX, Companion, TorchBuild, installed_companions
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Message, pip, then_restart
from accel_widget.text.host import the_kernel

# The findings whose fix replaces torch, and its companions with it.
_REPLACING = ("torch.cpu-build", "torch.wrong-vendor", "torch.driver-too-old")
# The label of a wheel from one of PyTorch's indexes, which is also that index's name.
_LABEL = re.compile(r"[\d.]+\+(cpu|xpu|cu\d{3}|rocm[\d.]+)")
# Before these releases, they refuse another minor version of CUDA too.
# Sources: pytorch/audio#4226, and extension.py in torchvision's wheels.
_ANY_MINOR_FROM = {"torchaudio": (2, 11, 1), "torchvision": (0, 16)}


def findings(torch: TorchBuild | None, others: Sequence[Finding]) -> Iterator[Finding]:
    """`others` may already say how to replace torch, and a second command would undo that."""
    if torch is None:
        return
    fixes = (f.advice for f in others if f.code in _REPLACING and f.severity != "info" and f.advice.actions)
    replacement = next(fixes, None)
    for companion, version in installed_companions().items():
        if clash := _other_torch(companion, torch) or _other_build(companion, version, torch):
            message = f"{companion.name} {version} {clash}."
            yield Finding(
                "torch.companion-mismatch", "warning", message, replacement or fix_for(companion, torch)
            )


def _other_torch(companion: Companion, torch: TorchBuild) -> str | None:
    """Another last number is no clash: torch keeps its binary interface within a minor release."""
    found = packages.distribution(companion.name)
    have = release(torch.version)[:2]
    for requirement in (found and found.requires) or ():
        if have and (match := re.fullmatch(r"torch ?\(?(==|>=)(\d+\.\d+)[^;]*", requirement)):
            needs, is_exact = release(match[2]), match[1] == "=="
            if have < needs or (is_exact and have != needs):
                return (
                    f"needs torch {match[2]}{'' if is_exact else ' or later'}, but torch is {torch.version}"
                )
    return None


def _other_build(companion: Companion, version: str, torch: TorchBuild) -> str | None:
    label = _label(version) or ""
    if label == "cpu" and companion.name == "torchvision" and (torch.cuda or torch.hip):
        return f"is a CPU build, so operators such as nms fail on the GPU, though torch has {torch.toolkit}"
    if not label.startswith("cu"):
        return None
    cuda = int(label[2:-1]), int(label[-1])
    digits = 2 if release(version) < _ANY_MINOR_FROM.get(companion.name, ()) else 1
    if release(torch.cuda)[:digits] == cuda[:digits]:
        return None
    return f"is built for CUDA {dotted(cuda)}, but torch {torch.version} for {torch.toolkit or 'the CPU'}"


def _label(version: str) -> str | None:
    match = _LABEL.fullmatch(version)
    return match[1] if match else None


def fix_for(companion: Companion, torch: TorchBuild) -> Message:
    index = _label(torch.version)
    goal = f"Install the {companion.name} that goes with this torch"
    # A nightly, a container's own build or conda's: PyPI has no partner for those.
    if index is None and (torch.toolkit or not re.fullmatch(r"[\d.]+", torch.version)):
        return f"{goal}, from where that torch came, and then restart {the_kernel()}."
    # Without --no-deps, torch would be installed again too.
    arguments = ["--force-reinstall", "--no-deps", companion.requirement(release(torch.version))]
    if index:
        arguments += ["--index-url", f"{WHEEL_INDEX}/{index}"]
    return then_restart(goal, pip("install", *arguments))
