"""Whether ROCm has started in this process. HIP is never asked, since any call to it starts it."""

from __future__ import annotations

import os
import sys

from accel_widget import log
from accel_widget.vendors import descriptors
from accel_widget.vendors.amd import kfd, visibility
from accel_widget.vendors.contract import Runtime


class Hip:
    def __init__(self) -> None:
        self._was_hidden = False

    def runtime(self) -> Runtime:
        # ROCr opens this node as it starts, even under a mask that hides every GPU, and keeps it open.
        if not descriptors.own_nodes(kfd.DEVICE):
            self.note_mask()
            return Runtime("absent")
        slots = _slots_in_torch()
        if slots is None and self._was_hidden and visibility.hides_everything(os.environ):
            return Runtime("started", ())
        return Runtime("started", slots)

    def note_mask(self) -> None:
        """A runtime that sees no GPU cannot be asked, so only the masks around its start can say so."""
        self._was_hidden = visibility.hides_everything(os.environ)


def _slots_in_torch() -> tuple[str, ...] | None:
    """The PCI slots of torch's GPUs, once it has initialised them. Properties create no context."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or not torch.version.hip or not torch.cuda.is_initialized():
            return None
        # torch.cuda.device_count() may go by the present variables.
        gpus = map(torch.cuda.get_device_properties, range(torch._C._cuda_getDeviceCount()))
        return tuple(f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}" for gpu in gpus)
    except Exception:  # An older torch has no such properties, and a half-imported one has nothing.
        log.swallowed()
        return None
