"""For `verify`: xpu-smi's figures, and the runtime through Level Zero's loader alone."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterator, Sequence
from typing import Any

from accel_widget.model import Device, Memory
from accel_widget.system import pci_bus, tools
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import Listing, SkippedError, Verification, call, find_tool, whole
from accel_widget.wording import MIB

_GPU_ONLY, _PCI_PROPERTIES = 1, 0x10008


class _PciProperties(ctypes.Structure):
    """ze_pci_ext_properties_t of ze_api.h."""

    _fields_ = (
        ("stype", ctypes.c_uint32),
        ("pNext", ctypes.c_void_p),
        ("address", ctypes.c_uint32 * 4),
        ("maxSpeed", ctypes.c_int64 * 2),
    )


class IntelVerification(Verification):
    obstacle = None

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        if (tool := find_tool("xpu-smi")) is None:
            raise SkippedError("xpu-smi is not installed.")

        def ask(*arguments: str) -> Any:
            return json.loads(tools.run(tool, *arguments, "-j", timeout=timeout))

        devices: list[Device] = []
        for card in ask("discovery").get("device_list") or ():
            address = pci_bus.address(card.get("pci_bdf_address"))
            option = ("-d", str(card["device_id"]))
            if ours := [reading for reading in report.readings if reading.device.pci == address]:
                total = whole(ask("discovery", *option).get("memory_physical_size_byte"))
                used = _used(ask("stats", *option))
                devices += [_device(r.device, total, used, integrated=r.integrated) for r in ours]
        # xpu-smi itself is one of the card's processes.
        return Listing("xpu-smi", devices, memory_tolerance=64 * MIB)

    def start(self, torch: Any) -> Sequence[str | None]:
        try:
            loader = ctypes.CDLL("libze_loader.so.1")
        except OSError as error:
            raise SkippedError("Level Zero's loader cannot be loaded.", str(error)) from None
        call(loader, "zeInit", _GPU_ONLY)
        return [
            _address(loader, device)
            for driver in _handles(loader, "zeDriverGet")
            for device in _handles(loader, "zeDeviceGet", driver)
        ]

    def matches(self, name: str, report: DriverReport) -> Sequence[str]:
        # A card's tiles share its address.
        return [device.id for device in report.devices if device.pci in (name, None)]


def _handles(loader: ctypes.CDLL, function: str, *parent: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
    count = ctypes.c_uint32()
    call(loader, function, *parent, ctypes.byref(count), None)
    handles = (ctypes.c_void_p * count.value)()
    call(loader, function, *parent, ctypes.byref(count), handles)
    return map(ctypes.c_void_p, handles[: count.value])


def _address(loader: ctypes.CDLL, device: ctypes.c_void_p) -> str | None:
    properties = _PciProperties(_PCI_PROPERTIES)
    ask = getattr(loader, "zeDevicePciGetPropertiesExt", None)
    if ask is None or ask(device, ctypes.byref(properties)):
        return None
    return pci_bus.address("{:04x}:{:02x}:{:02x}.{:x}".format(*properties.address))


def _used(stats: Any) -> dict[str, int | None]:
    """Bytes in use, by the tile's number. Version 1 has a card without tiles under no number."""
    if tiles := (stats.get("memory") or {}).get("used_mib"):  # Version 2.
        return {name.removeprefix("tile_"): whole(tile.get("current"), MIB) for name, tile in tiles.items()}
    levels = {str(tile["tile_id"]): tile.get("data_list") for tile in stats.get("tile_level") or ()}
    return {
        name: whole(metric.get("value"), MIB)
        for name, metrics in (levels or {"": stats.get("device_level")}).items()
        for metric in metrics or ()
        if metric.get("metrics_type") == "XPUM_STATS_MEMORY_USED"
    }


def _device(ours: Device, total: int | None, used: dict[str, int | None], *, integrated: bool) -> Device:
    """Only memory is compared: the tool and we choose among the engines and sensors differently."""
    if integrated:  # Its figures are the host's.
        memory = Memory()
    elif ours.parent:
        memory = Memory(used=used.get(ours.id.partition(".")[2]))
    else:
        is_known = used and None not in used.values()
        memory = Memory(total, sum(filter(None, used.values())) if is_known else None)
    return Device(ours.id, "intel", ours.index, pci=ours.pci, memory=memory)


VERIFICATION = IntelVerification
