"""Intel GPUs: read through Level Zero Sysman and DRM fdinfo, pinned with a mask and a selector."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from accel_widget import system
from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

MASK = "ZE_AFFINITY_MASK"
SELECTOR = "ONEAPI_DEVICE_SELECTOR"
HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
NOSET = "RAY_EXPERIMENTAL_NOSET_ONEAPI_DEVICE_SELECTOR"
_COMPUTE_DRIVER = "libze_intel_gpu.so.1"


def graphics_on_bus() -> list[Path]:
    return pci_bus.functions("0x8086", "0x03")


def _present() -> bool:
    has_wsl_gpu = os.path.exists(system.path("/dev/dxg"))  # It has no PCI function.
    if not (graphics_on_bus() or has_wsl_gpu):
        return False
    from accel_widget.vendors.intel import sysfs

    functions = sysfs.functions()
    if not all(function.integrated for function in functions):
        return True
    # Most Intel processors have graphics, which is an accelerator only with the compute driver.
    return bool(functions or has_wsl_gpu) and (
        system.has_library(_COMPUTE_DRIVER) or os.path.exists(f"{sys.prefix}/lib/{_COMPUTE_DRIVER}")
    )


VENDOR = Vendor(
    "intel",
    "Intel",
    _present,
    "xpu",
    platform="XPU",
    is_gpu=True,
    variables=(MASK, SELECTOR, HIERARCHY, ORDER, NOSET),
    layout_variables=(HIERARCHY, ORDER),
    ray=RayResource("GPU", MASK),
)
