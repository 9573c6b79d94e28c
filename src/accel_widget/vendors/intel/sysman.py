"""Lists the GPUs through Sysman, which gives whole cards in no order and applies no mask."""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from ctypes import c_void_p

from accel_widget import log
from accel_widget.vendors.intel import layout, sysfs, zes
from accel_widget.vendors.intel.sensors import Sensors
from accel_widget.vendors.intel.source import SEVERAL_DRIVERS, Figures, Gpu, SourceError

_GPU, _INTEGRATED, _MOST_TILES = 1, 1, 16


class Sysman:
    def __init__(self, functions: Sequence[sysfs.Function]) -> None:
        # The legacy way to start Sysman, which many images set. With it, zesInit can fail.
        os.environ.pop("ZES_ENABLE_SYSMAN", None)
        self.doubt: str | None = None
        try:
            self._library = zes.Library()
            self._library.call("zesInit", 0)
            found = self._list({function.address: function for function in functions})
        except OSError:
            raise SourceError("libze_loader.so.1 cannot be loaded") from None
        except zes.SysmanError as error:
            raise SourceError(str(error)) from None
        if not found:
            raise SourceError("Sysman has no GPU")
        if found[1:] and any(gpu.pci is None for gpu, _ in found):
            self.doubt = "the driver does not give their PCI addresses"
        found.sort(key=lambda pair: (pair[0].integrated, layout.address_key(pair[0].pci)))
        self.gpus = [gpu for gpu, _ in found]
        self._sensors = [Sensors(self._library, handle, gpu) for gpu, handle in found]

    def prepare(self, index: int) -> bool:
        return self._sensors[index].prepare()

    def figures(self, index: int) -> Figures:
        return self._sensors[index].read()

    def _list(self, functions: dict[str, sysfs.Function]) -> list[tuple[Gpu, c_void_p]]:
        found: list[tuple[Gpu, c_void_p]] = []
        drivers = set()
        for driver in self._library.handles("zesDriverGet"):
            try:
                handles = self._library.handles("zesDeviceGet", driver)
            except zes.SysmanError as error:
                if error.absent:  # The driver of Intel's NPU shares the loader.
                    log.swallowed()
                    continue
                raise
            for handle in handles:
                pci = self._address(handle)
                # Two installed drivers can both list a card.
                known = pci is not None and any(gpu.pci == pci for gpu, _ in found)
                if not known and (gpu := self._describe(handle, pci, functions)):
                    found.append((gpu, handle))
                    drivers.add(driver.value)
        if len(drivers) > 1:
            self.doubt = SEVERAL_DRIVERS
        return found

    def _address(self, handle: c_void_p) -> str | None:
        try:
            at = self._library.fill("zesDevicePciGetProperties", handle, zes.PciProperties())
        except zes.SysmanError:
            log.swallowed()
            return None
        return f"{at.domain:04x}:{at.bus:02x}:{at.device:02x}.{at.function:x}" if at.bus <= 0xFF else None

    def _describe(
        self, handle: c_void_p, pci: str | None, functions: dict[str, sysfs.Function]
    ) -> Gpu | None:
        function = functions.get(pci or "")
        more = zes.DeviceExtProperties()
        found = zes.DeviceProperties(more)
        found.core = zes.CoreProperties()
        try:
            self._library.fill("zesDeviceGetProperties", handle, found)
        except zes.SysmanError as error:
            log.swallowed()
            if function is None and (error.absent or (pci and functions)):
                return None  # No GPU, by what sysfs says of its address.
            self.doubt = f"the driver does not describe the GPU at {pci or 'an unknown address'}"
            return Gpu(pci, function is not None and function.integrated)
        # A driver may fill only one of the two structures.
        core, kind = found.core, found.core.type or more.type
        if kind != _GPU and (kind or function is None):
            return None
        identity = bytes(core.uuid) if any(core.uuid) else bytes(more.uuid)
        device_id = core.deviceId or (function.device_id if function else None)
        return Gpu(
            pci,
            bool((core.flags | more.flags) & _INTEGRATED) if kind else sysfs.seems_integrated(device_id, pci),
            tiles=min(max(found.numSubdevices, 1), _MOST_TILES),
            name=_text(core.name) or _text(found.modelName),
            uuid=str(uuid.UUID(bytes=identity)) if any(identity) else None,
            device_id=device_id,
            driver=_text(found.driverVersion),
        )


def _text(value: bytes) -> str | None:
    text = value.decode(errors="replace").strip()
    return None if text.lower() in ("", "unknown") else text
