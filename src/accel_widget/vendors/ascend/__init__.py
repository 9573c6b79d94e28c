"""Huawei Ascend NPUs: read through npu-smi, pinned by logical id."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from accel_widget import system
from accel_widget.frameworks.contract import TorchPlugin
from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

MASK = "ASCEND_RT_VISIBLE_DEVICES"
NODES = r"/dev/(davinci\d+|davinci_manager|devmm_svm|hisi_hdc)"
# Often off the PATH of a kernel that a service started.
_TOOL_FOLDERS = ("/usr/local/bin", "/usr/local/sbin", "/usr/local/Ascend/driver/tools")
# Sources: COMPATIBILITY.md in Ascend/pytorch, and its releases on PyPI.
PLUGIN = TorchPlugin(
    "torch-npu",
    "torch_npu",
    "npu",
    (2, 14),
    repair="Start Jupyter from a shell in which CANN's set_env.sh has been sourced.",
)


def chips_on_bus() -> list[Path]:
    # Huawei's bridges, network cards and BMCs have the same vendor id, but are of other classes.
    return pci_bus.functions("0x19e5", "0x1200")


def chip_nodes() -> dict[int, Path]:
    """Each chip's node, by its number, ascending."""
    nodes = system.entries(system.path("/dev"), r"davinci[0-9]+")
    return dict(sorted((int(node.name.removeprefix("davinci")), node) for node in nodes))


def find_npu_smi() -> str | None:
    usual = (str(system.path(f"{folder}/npu-smi")) for folder in _TOOL_FOLDERS)
    return shutil.which("npu-smi") or next(filter(os.path.isfile, usual), None)


def _present() -> bool:
    return bool(chip_nodes() or chips_on_bus() or find_npu_smi())


VENDOR = Vendor(
    "ascend",
    "Ascend",
    _present,
    "npu",
    PLUGIN,
    variables=(MASK,),
    nodes=lambda device: NODES,
    ray=RayResource("NPU", MASK),
)
