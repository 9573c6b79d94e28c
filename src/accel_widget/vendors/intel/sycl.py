"""Lists the GPUs through dpctl, where Sysman is missing. It gives names and sizes, and no usage."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import Any

from accel_widget import log
from accel_widget.vendors.intel import HIERARCHY, sysfs
from accel_widget.vendors.intel.source import SEVERAL_DRIVERS, Figures, Gpu, Part, SourceError


class Sycl:
    def __init__(self, functions: Sequence[sysfs.Function]) -> None:
        # The runtime reads this once, and the kernel's value may change. So we list cards, and split them.
        os.environ[HIERARCHY] = "COMPOSITE"
        self.gpus: list[Gpu] = []
        self.doubt: str | None = None
        self._figures: list[Figures] = []
        # dpctl gives no PCI address, but the runtime takes GPUs of one model in the order of theirs.
        left = [function for function in functions if function.can_be_opened]
        try:
            import dpctl
            import dpctl.utils

            # Not OpenCL's devices, which are the same GPUs again.
            devices = dpctl.get_devices(backend="level_zero", device_type="gpu")
            for device in devices:
                self._add(dpctl, device, left)
            if len({device.sycl_platform for device in devices}) > 1:
                self.doubt = SEVERAL_DRIVERS
        except Exception as error:  # A broken installation raises whatever it likes.
            if isinstance(error, ModuleNotFoundError) and error.name == "dpctl":
                importlib.invalidate_caches()  # The next pass finds it, if it is installed meanwhile.
                raise SourceError("dpctl is not installed") from None
            raise SourceError(f"dpctl failed ({str(error)[:200]})") from None
        if not self.gpus:
            raise SourceError("dpctl finds no Level Zero GPU")

    def prepare(self, index: int) -> bool:
        return False

    def figures(self, index: int) -> Figures:
        return self._figures[index]

    def _add(self, dpctl: Any, device: Any, left: list[sysfs.Function]) -> None:
        device_id = dpctl.utils.intel_device_info(device).get("device_id")
        function = next((f for f in left if device_id is not None and f.device_id == device_id), None)
        if function is not None:
            left.remove(function)
        tiles = []
        with log.suppress(dpctl.SyclSubDeviceCreationError):
            tiles = device.create_sub_devices(partition="next_partitionable")
        pci = function.address if function else None
        integrated = sysfs.seems_integrated(device_id, pci)
        self.gpus.append(
            Gpu(pci, integrated, len(tiles) or 1, device.name, None, device_id, device.driver_version)
        )
        # Its free_memory is left out: SYCL often calls a busy card wholly free.
        parts = {at: Part(tile.global_mem_size or None) for at, tile in enumerate(tiles)}
        self._figures.append(Figures(Part(device.global_mem_size or None), parts))
