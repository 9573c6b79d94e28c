"""AMD GPUs: read through the kernel driver's sysfs, pinned with HIP_VISIBLE_DEVICES."""

from __future__ import annotations

import os

from accel_widget import system
from accel_widget.system import pci_bus
from accel_widget.vendors import RayResource, Vendor

HIP = "HIP_VISIBLE_DEVICES"
CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
PCI_ID = "0x1002"
KFD_FOLDER = "/sys/class/kfd/kfd"


def _present() -> bool:
    if not (os.path.exists(system.path(KFD_FOLDER)) or pci_bus.functions(PCI_ID)):
        return False
    from accel_widget.vendors.amd import amdgpu, kfd

    return kfd.lists_a_gpu() or bool(amdgpu.compute_cards())


VENDOR = Vendor(
    "amd",
    "AMD",
    _present,
    "cuda",
    platform="ROCM",
    is_gpu=True,
    variables=(HIP, CUDA, ROCR),
    borrowed_variables=(CUDA,),
    nodes=lambda device: "/dev/kfd",  # ROCm's alone. A desktop's programs have the render node open too.
    ray=RayResource("GPU", HIP, depends_on=(ROCR,)),
)
