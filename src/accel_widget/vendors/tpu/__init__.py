"""Google TPU chips: read through sysfs and libtpu's metrics service, pinned by chip number."""

from __future__ import annotations

from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

CHIPS, OLD_CHIPS, PATHS = "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES", "TPU_VISIBLE_DEVICE_PATHS"
# Each has two spellings, of which the first wins.
CHIP_BOUNDS = ("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
PROCESS_BOUNDS = ("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS")
VARIABLES = (CHIPS, OLD_CHIPS, PATHS, *CHIP_BOUNDS, *PROCESS_BOUNDS)
PCI_ID = "0x1ae0"


def _present() -> bool:
    if not pci_bus.functions(PCI_ID):
        return False
    from accel_widget.vendors.tpu import sysfs

    return bool(sysfs.chips())  # Google's disks and network cards have that id too.


VENDOR = Vendor(
    "tpu",
    "TPU",
    _present,
    "xla",
    platform="TPU",
    variables=VARIABLES,
    settings=("tpu_metrics_port",),
    other_torch_types=("tpu",),
    ray=RayResource("TPU", CHIPS),
)
