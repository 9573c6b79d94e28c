"""Findings for a Mac."""

from __future__ import annotations

from accel_widget.model import Finding
from accel_widget.system.tools import ToolError


def tool_failed(error: ToolError) -> Finding:
    return Finding(
        "apple.no-metrics",
        "warning",
        f"Figures of the Apple GPU are unknown: {error}.",
        "Check that sysctl hw.memsize and ioreg -a -r -d 1 -c IOAccelerator work in a terminal.",
    )


def no_gpu() -> Finding:
    return Finding(
        "apple.no-gpu",
        "info",
        "This Mac has Apple silicon, but macOS lists no Apple GPU, as happens in a virtual machine.",
        "Use the CPU here, or run the notebook on the Mac itself.",
    )


def rosetta() -> Finding:
    return Finding(
        "apple.rosetta",
        "warning",
        "This Python is an x86_64 one that Rosetta translates, so it gets only Intel builds of torch, "
        "which may refuse MPS features such as bfloat16.",
        "Make the environment again with an arm64 Python: platform.machine() must say 'arm64'.",
    )
