"""AWS Inferentia and Trainium devices: read through sysfs, pinned as a range of cores."""

from __future__ import annotations

from pathlib import Path

from accel_widget import system
from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

RANGE = "NEURON_RT_VISIBLE_CORES"
COUNT = "NEURON_RT_NUM_CORES"
# How many physical cores make one logical core. AWS's guides use both spellings.
GROUPING = ("NEURON_LOGICAL_NC_CONFIG", "NEURON_RT_VIRTUAL_CORE_SIZE")
NODES = r"/dev/neuron\d+"
_VENDOR_ID = "0x1d0f"
# Inferentia, Trainium1, Inferentia2 and Trainium2. Every EC2 disk and network card has the vendor id too.
_DEVICE_IDS = ("0x7064", "0x7065", "0x7066", "0x7067", "0x7164", "0x7264", "0x7364")


def devices_on_bus() -> int:
    return sum(system.text(f / "device") in _DEVICE_IDS for f in pci_bus.functions(_VENDOR_ID))


def device_folders() -> dict[int, Path]:
    """Every device of the host, even in a container that was given only some."""
    return _numbered("/sys/devices/virtual/neuron_device")


def device_nodes() -> dict[int, Path]:
    return _numbered("/dev")


def _numbered(folder: str) -> dict[int, Path]:
    entries = system.entries(system.path(folder), r"neuron[0-9]{1,4}")
    return dict(sorted((int(entry.name.removeprefix("neuron")), entry) for entry in entries))


def _present() -> bool:
    return bool(device_folders() or device_nodes() or devices_on_bus())


VENDOR = Vendor(
    "neuron",
    "Neuron",
    _present,
    "xla",
    platform="NEURON",
    variables=(RANGE, COUNT, *GROUPING),
    layout_variables=GROUPING,
    ray=RayResource("neuron_cores", RANGE),
)
