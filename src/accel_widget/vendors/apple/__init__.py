"""The GPU of Apple silicon: read through ioreg and sysctl. Nothing can hide it, so it has no pin."""

from __future__ import annotations

import os

from accel_widget import system
from accel_widget.vendors import RayResource, Vendor

VERSION_FILE = "/System/Library/CoreServices/SystemVersion.plist"


def _present() -> bool:
    # Python's architecture proves nothing: under Rosetta it is x86_64.
    return os.path.exists(system.path(VERSION_FILE))


VENDOR = Vendor(
    "apple",
    "Apple",
    _present,
    "mps",
    is_gpu=True,
    ray=RayResource("GPU", None),
)
