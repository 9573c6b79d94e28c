"""Which torch can use MPS on this release of macOS, and its memory figures."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
from typing import Any

from accel_widget import log, system
from accel_widget.frameworks.contract import Allocator, Counters, KnownError, Pool, pool
from accel_widget.frameworks.torch_build import (
    WRONG_BUILD,
    TorchBuild,
    host_architecture,
    install_torch,
    is_newer_than_tables,
    minor_release,
)
from accel_widget.model import Finding
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Message
from accel_widget.vendors.apple import VENDOR, VERSION_FILE
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software

# The macOS that MPS needs, from each torch on. Before the last of these, torch had no MPS.
# Sources: pytorch/pytorch#162921, #139425 and #78343.
MACOS_FOR_MPS = (((2, 9), (14, 0)), ((2, 5), (13, 0)), ((1, 12), (12, 3)))


class AppleSoftware(Software):
    preference = 1
    no_device_fix = "Update macOS, and use a Python built for arm64."
    errors = (
        KnownError(
            r"\bMPS backend out of memory|RuntimeError: Invalid buffer size: [\d.]{1,20} Gi?B",
            "mps",
            "out of memory",
            # Source: pytorch/pytorch#105839.
            usual_cause="Metal limits the size of one tensor, and torch keeps to a share of the memory that "
            "PYTORCH_MPS_HIGH_WATERMARK_RATIO sets.",
        ),
        KnownError(
            r"not linked with support for mps|MPS backend is supported on",
            "mps",
            causes=("torch.no-mps", *WRONG_BUILD),
        ),
    )

    def works_with(self, torch: TorchBuild) -> bool:
        return VENDOR.present() and _has_mps(torch.version)

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        have, macos = minor_release(torch), _running_macos()
        needed = _macos_for(have)
        update = f"Update macOS to {dotted(needed or MACOS_FOR_MPS[-1][1])} or later."
        # Of the releases whose MPS runs on this macOS, the last.
        older = [(2, first[1] - 1) for first, _ in MACOS_FOR_MPS[:-1]]
        usable = next((r for r in older if not macos or macos >= (_macos_for(r) or ())), None)
        if usable and sys.platform == "darwin" and host_architecture() == "x86_64":
            usable = (2, 2)  # The last for Intel Macs, and so for a Python under Rosetta.
        if usable is None or is_newer_than_tables(torch):
            return update
        goal = f"{update} Or install a torch for this macOS" if needed else "Install a torch that has MPS"
        return install_torch(goal, torch, usable)

    def why_unsuited(self, report: DriverReport, torch: TorchBuild) -> Finding:
        """Macs have one build, which has the backend or not."""
        message = f"torch {torch.version} has no MPS backend that runs on this version of macOS."
        return Finding("torch.no-mps", "warning", message, self.install_torch(report, torch))

    def allocator(self) -> Allocator | None:
        module: Any = sys.modules.get("torch.mps")

        def read(ordinal: int) -> Pool:
            tensors = module.current_allocated_memory()
            held = module.driver_allocated_memory()
            return pool("torch", tensors, held, _counters())

        is_usable = module and _metal_has_started() and not module._is_in_bad_fork()
        return Allocator(1, read, module.empty_cache, _reset_peaks) if is_usable else None


def _counters() -> Counters:
    """Only those of tensors: what torch counts as reserved leaves out Metal's own buffers."""
    with log.suppress(AttributeError, KeyError, RuntimeError):  # An older torch keeps none for MPS.
        if accelerator := _accelerator():
            stats = accelerator.memory_stats(0)
            return Counters(
                stats["allocated_bytes.all.peak"], added_tensors=stats["allocated_bytes.all.allocated"]
            )
    return Counters()


def _reset_peaks(ordinal: int) -> None:
    if accelerator := _accelerator():
        accelerator.reset_peak_memory_stats(ordinal)


def _accelerator() -> Any:
    """torch.accelerator, unless a plugin has made it answer for another kind of device."""
    module: Any = sys.modules.get("torch.accelerator")
    return module if module and module.current_accelerator().type == "mps" else None


def _has_mps(torch_version: str) -> bool:
    """An x86_64 build has it under Rosetta too, though it may refuse newer features (pytorch#146236)."""
    needed = _macos_for(release(torch_version)[:2])
    running = _running_macos()
    return needed is not None and (not running or running >= needed)


def _macos_for(torch: tuple[int, ...]) -> tuple[int, ...] | None:
    return next((macos for first, macos in MACOS_FOR_MPS if torch >= first), None)


def _running_macos() -> tuple[int, ...]:
    """Empty: unknown."""
    match = re.search(r">ProductVersion</key>\s*<string>(.*?)<", system.text(system.path(VERSION_FILE)) or "")
    running = release(match[1])[:2] if match else ()
    # A Python that was built for an old macOS is told 10.16, whichever later one it runs on.
    return () if len(running) < 2 or running == (10, 16) else running


def _metal_has_started() -> bool:
    """torch.mps cannot say, and each of its calls would start it. But macOS loads the GPU's driver then."""
    loader = _loader()
    return loader is not None and _has_driver(loader._dyld_image_count())


@functools.cache
def _loader() -> Any:
    try:
        loader = ctypes.CDLL(None)
        loader._dyld_get_image_name.restype = ctypes.c_char_p
    except (AttributeError, OSError, TypeError):  # Not macOS.
        log.swallowed()
        return None
    return loader


@functools.lru_cache(maxsize=1)
def _has_driver(images: int) -> bool:
    """There are about a thousand images, so they are read again only when their number changes."""
    name = _loader()._dyld_get_image_name
    return any(b"/AGXMetal" in (name(index) or b"") for index in reversed(range(images)))


SOFTWARE = AppleSoftware
