"""NVIDIA GPUs: read through NVML, pinned with CUDA_VISIBLE_DEVICES."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from accel_widget import system
from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

if TYPE_CHECKING:
    from accel_widget.model import Device

MASK = "CUDA_VISIBLE_DEVICES"
ORDER = "CUDA_DEVICE_ORDER"


def cards_on_bus() -> list[Path]:
    # Class 0x03 is display and 3D controllers; a card's audio function and an NVSwitch are not.
    return pci_bus.functions("0x10de", "0x03")


def is_jetson() -> bool:
    return any(os.path.exists(system.path(p)) for p in ("/etc/nv_tegra_release", "/dev/nvhost-gpu"))


def _present() -> bool:
    return bool(
        # Not nvidiactl: libcuda creates that one on a machine with no GPU too.
        system.entries(system.path("/dev"), r"nvidia\d+")
        or system.has_library("libnvidia-ml.so.1")
        or is_jetson()
        or cards_on_bus()
        or shutil.which("nvidia-smi")
        or os.path.exists(os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32", "nvml.dll"))
    )


def node_of(device: Device) -> str:
    """A node's number is not the GPU's index, though they mostly come in the same order. dxg is WSL's."""
    facts = system.text(system.path(f"/proc/driver/nvidia/gpus/{device.pci}/information")) or ""
    numbers = sorted(int(node.name[6:]) for node in system.entries(system.path("/dev"), r"nvidia\d+"))
    found = re.findall(r"Device Minor:\s*(\d+)", facts) or numbers[device.index : device.index + 1]
    return f"/dev/nvidia{found[0]}" if found else r"/dev/(nvidia\d+|dxg)"


VENDOR = Vendor(
    "nvidia",
    "NVIDIA",
    _present,
    "cuda",
    platform="CUDA",
    is_gpu=True,
    variables=(MASK, ORDER),
    nodes=node_of,
    ray=RayResource("GPU", MASK, depends_on=(ORDER,)),
)
