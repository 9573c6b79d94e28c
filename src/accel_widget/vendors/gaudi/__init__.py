"""Intel Gaudi cards: read through sysfs and HLML or hl-smi, pinned by module id."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from accel_widget import system
from accel_widget.frameworks.contract import TorchPlugin
from accel_widget.system import pci_bus
from accel_widget.text.host import the_kernel
from accel_widget.vendors import RayResource, Vendor

MODULES = "HABANA_VISIBLE_MODULES"
MODULE = "HLS_MODULE_ID"
PCI_ID = "0x1da3"
# The compute nodes. Control nodes do not count: monitors share them.
NODES = r"/dev/(accel/accel|hl)\d+"
_OTHER_PRODUCTS = ("0x0001", "0x0020", "0x0030")  # Goya and Greco
# It names its torch in a file, and is released with the driver of the same number.
# Sources: habana_frameworks/torch/__init__.py in HabanaAI/gaudi-pytorch-bridge; huggingface/tgi-gaudi#182.
PLUGIN = TorchPlugin(
    "habana-torch-plugin",
    "habana_frameworks.torch",
    "hpu",
    (1, 24),
    version_file="torch/required_version.txt",
    repair="Use Intel's Gaudi PyTorch image, or repair the installation with Intel's installer.",
    mismatch_fix=f"Put back the torch {{torch}} of Intel's Gaudi image or installer, "
    f"and then restart {the_kernel()}.",
)


def cards_on_bus() -> list[Path]:
    return [f for f in pci_bus.functions(PCI_ID) if system.text(f / "device") not in _OTHER_PRODUCTS]


def card_folders() -> dict[str, Path]:
    """Each card's folder of attributes, by its compute node."""
    found = {}
    for entry in system.entries(system.path("/sys/class/accel"), r"accel\d+"):
        found[str(system.path(f"/dev/accel/{entry.name}"))] = entry / "device"
    for entry in system.entries(system.path("/sys/class/habanalabs"), r"hl\d+"):
        found[str(system.path(f"/dev/{entry.name}"))] = entry
    # Other vendors' NPUs share /sys/class/accel.
    return {
        node: folder
        for node, folder in found.items()
        if (system.text(folder / "device_type") or "").upper().startswith("GAUDI")
    }


def _present() -> bool:
    return bool(
        card_folders()
        or cards_on_bus()
        or shutil.which("hl-smi")
        or os.path.exists(system.path("/usr/lib/habanalabs/libhlml.so"))
    )


VENDOR = Vendor(
    "gaudi",
    "Gaudi",
    _present,
    "hpu",
    PLUGIN,
    variables=(MODULES, MODULE),
    one_per_process=True,
    launchers={"gaudi_spawn.py": ("--world-size",)},
    ray=RayResource("HPU", MODULES),
)
