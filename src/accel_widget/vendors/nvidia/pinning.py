"""CUDA_VISIBLE_DEVICES, read as the driver reads it and written so that it cannot be misread.

The rules are those of NVIDIA's CUDA programming guide ("Environment Variables") and, where that is
silent, those that PyTorch matched to the driver in pytorch/pytorch#92315.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from accel_widget.model import Device, Finding, PinError
from accel_widget.text.advice import Advice, accel
from accel_widget.text.outside import quoted
from accel_widget.vendors.nvidia import MASK, ORDER
from accel_widget.vendors.pinning import (
    Mask,
    Pinning,
    PinPlan,
    RuntimeStatus,
    Visibility,
    mask_fix,
    numbers_below,
)
from accel_widget.vendors.readings import DeviceReading, DriverReport

_UUID_KINDS = ("GPU-", "MIG-")
# Before this driver, a process sees one MIG slice and nothing else.
_SEVERAL_SLICES_FROM = 570
# CUDA's return codes.
_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 3, 34, 100


class NvidiaPinning(Pinning):
    runtime_name = "CUDA"

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        value = mask.get(MASK)
        # CUDA does not count a GPU that the process may not open.
        gpus = [r for r in report.readings if r.device.parent is None and r.extra.get("access") != "denied"]
        gpus = _in_bus_order(gpus)
        names = {gpu.device.name for gpu in gpus if not _is_lost(gpu)}
        # The default order is fastest first, which only for equal GPUs is known to be the bus's.
        ordered = mask.get(ORDER) == "PCI_BUS_ID" or (
            len(names) <= 1 and (len(gpus) == 1 or None not in names)
        )
        if value is None:
            return _exposed(gpus, report, ordered)

        entries = value.split(",")
        by_uuid = value.startswith(_UUID_KINDS)
        named = _by_uuid(entries, report.readings) if by_uuid else _by_index(entries, gpus)
        findings = _mask_findings(value, entries, named, len(gpus))
        if by_uuid:
            unlisted = any(entries[len(named) :]) and any(
                _is_lost(gpu) and (value.startswith("MIG-") or not gpu.device.uuid) for gpu in gpus
            )
            if unlisted or any(map(_is_lost, named)):
                # What the driver makes of a lost GPU's entry is unknown, but the others are still ours.
                named = [r for entry in dict.fromkeys(entries) for r in _by_uuid([entry], report.readings)]
                return replace(_exposed(named, report, True), visible=None)
            return _exposed(named, report, True, findings)
        last = max((gpus.index(gpu) for gpu in named), default=-1)
        if named and len(named) < len(gpus) and (not ordered or any(map(_is_lost, gpus[: last + 1]))):
            return Visibility(None, None, findings=(_ambiguous(value, ordered),))
        return _exposed(named, report, ordered or not named, findings)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            # On Windows, an empty variable is an unset one.
            return PinPlan({MASK: "-1" if os.name == "nt" else ""})
        slices = [device for device in chosen if device.parent]
        if slices and len(chosen) > 1:
            example = min(slices, key=lambda device: device.state != "free").id
            raise PinError(
                Advice(
                    "CUDA is only sure to see a MIG slice if it is pinned alone, as in:",
                    accel("pin", example),
                )
            )
        # Integers come first, because vLLM up to 0.20 and DeepSpeed's launcher crash on UUIDs.
        if _integers_are_safe(inherited, report):
            order = [gpu.device.id for gpu in _in_bus_order(list(report.readings))]
            entries = [str(order.index(device.id)) for device in chosen]
        else:
            entries = [device.uuid for device in chosen if device.uuid]
            if len(entries) < len(chosen):
                raise PinError(
                    Advice(
                        "This pin needs UUIDs, and the driver does not give them. For the cause:",
                        accel("info"),
                    )
                )
        return PinPlan({MASK: ",".join(entries), ORDER: "PCI_BUS_ID"})

    def smallest_pin(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        """A slice is pinned alone."""
        return () if len(chosen) > 1 and any(device.parent for device in chosen) else chosen

    def runtime(self) -> RuntimeStatus:
        """The mask is read by cuInit, which torch.cuda.is_available() calls and does not record."""
        driver = _loaded_driver()
        if driver is None:
            return RuntimeStatus("absent")
        count = ctypes.c_int()
        code = driver.cuDeviceGetCount(ctypes.byref(count))
        if code in (_NOT_INITIALIZED, _STUB_LIBRARY):
            # Also the answer after a cuInit that found no device (measured with libcuda 595.45).
            return RuntimeStatus("loaded")
        if code == _NO_DEVICE:
            return RuntimeStatus("started", ())
        if code != 0:
            return RuntimeStatus("started")
        uuids = [_uuid(driver, ordinal) for ordinal in range(count.value)]
        return RuntimeStatus("started", tuple(filter(None, uuids)) if all(uuids) else None)

    def identify(self, identities: Sequence[str], report: DriverReport) -> tuple[str, ...] | None:
        ids = {
            r.device.uuid[4:].replace("-", ""): r.device.id
            for r in report.readings
            if r.device.uuid and not r.split
        }
        return tuple(ids[uuid] for uuid in identities) if all(uuid in ids for uuid in identities) else None

    def mask_changed(self) -> None:
        """torch up to 2.3 keeps its first count, even one taken before CUDA started."""
        count = getattr(sys.modules.get("torch.cuda"), "device_count", None)
        if clear := getattr(count, "cache_clear", None):
            clear()


def _is_lost(reading: DeviceReading) -> bool:
    """Lost to the driver, or silent to the probe. Whether CUDA still counts it is unknown."""
    return reading.extra.get("access") in ("lost", "silent")


def _in_bus_order(gpus: list[DeviceReading]) -> list[DeviceReading]:
    if all(gpu.device.pci for gpu in gpus):
        return sorted(gpus, key=lambda gpu: (gpu.device.pci or "").zfill(16))
    return gpus


def _by_index(entries: list[str], gpus: list[DeviceReading]) -> list[DeviceReading]:
    indices: list[int] = []
    for entry in entries:
        # The driver uses strtoul, so "1gpu2" is 1 and "0-2" is 0.
        digits = re.match(r"\s*([+-]?)0*([0-9]{1,12})", entry)
        index = int(digits[1] + digits[2]) if digits else -1
        if index in indices:
            return []
        if not 0 <= index < len(gpus):
            break
        indices.append(index)
    return [gpus[index] for index in indices]


def _by_uuid(entries: list[str], readings: Sequence[DeviceReading]) -> list[DeviceReading]:
    named: list[DeviceReading] = []
    for entry in entries:
        matches = [
            r for r in readings if (r.device.uuid or "").startswith(entry) or r.extra.get("alias") == entry
        ]
        if not entry.startswith(_UUID_KINDS) or entry[:4] != entries[0][:4] or len(matches) != 1:
            break
        if matches[0] in named:
            return []
        named += matches
    return named


def _exposed(
    named: list[DeviceReading], report: DriverReport, ordered: bool, findings: tuple[Finding, ...] = ()
) -> Visibility:
    """Put a split GPU's slices in its place, and apply MIG's limit."""
    usable: list[DeviceReading] = []
    for reading in named:
        slices = [r for r in report.readings if r.device.parent == reading.device.id]
        usable += slices if reading.split else [reading]
    allowed = tuple(dict.fromkeys(reading.device.id for reading in usable))
    slices = [reading for reading in usable if reading.device.parent]
    if not slices:
        visible = tuple(reading.device.id for reading in usable if reading.extra.get("access") != "lost")
        is_shifted = any(_is_lost(one) and not _is_lost(after) for one, after in pairwise(usable))
        return Visibility(allowed, visible, ordered and not is_shifted, findings=findings)
    old_driver = (slices[0].extra.get("driver") or _SEVERAL_SLICES_FROM) < _SEVERAL_SLICES_FROM
    certain = len(usable) == 1 or (old_driver and ordered)
    return Visibility(allowed, (slices[0].device.id,) if certain else None, findings=findings)


def _mask_findings(
    value: str, entries: list[str], named: list[DeviceReading], count: int
) -> tuple[Finding, ...]:
    if not named:
        return (
            Finding(
                "mask.hides-all",
                "warning",
                f"{MASK}={quoted(value)} hides every NVIDIA GPU.",
                mask_fix(MASK, numbers_below(count) or None),
            ),
        )
    if any(entries[len(named) :]):
        message = f"CUDA ignores {MASK}={quoted(value)} from {quoted(entries[len(named)])} on."
        return (Finding("mask.invalid", "warning", message, mask_fix(MASK, numbers_below(count) or None)),)
    return ()


def _ambiguous(value: str, ordered: bool) -> Finding:
    cause = (
        "a GPU is lost or does not answer" if ordered else f"the GPUs differ and {ORDER} is not PCI_BUS_ID"
    )
    return Finding(
        "mask.ambiguous",
        "warning",
        f"Which GPUs {MASK}={quoted(value)} means cannot be told, because {cause}.",
        f"Where it is set, use UUIDs{'' if ordered else f' or add {ORDER}=PCI_BUS_ID'}.",
    )


def _integers_are_safe(inherited: Sequence[Mask], report: DriverReport) -> bool:
    if any((mask.get(MASK) or "").startswith(_UUID_KINDS) for mask in inherited):
        return False
    several = len(report.readings) > 1
    return not any(
        r.split or r.extra.get("access") or r.extra.get("mps") or (several and r.device.pci is None)
        for r in report.readings
    )


def _loaded_driver() -> ctypes.CDLL | None:
    """Only if the user's code has already loaded it."""
    handle = _handle_finder()()
    return _library(handle) if handle else None


@functools.cache
def _handle_finder() -> Callable[[], int | None]:
    """It is asked twice for each cell, and each CDLL() defines a class of its own, which takes far longer."""
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        return partial(find, "nvcuda.dll")
    find = ctypes.CDLL(None).dlopen
    find.restype = ctypes.c_void_p
    return partial(find, b"libcuda.so.1", os.RTLD_NOLOAD | os.RTLD_NOW)


@functools.cache
def _library(handle: int) -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1", handle=handle)


def _uuid(driver: ctypes.CDLL, ordinal: int) -> str | None:
    # Under MIG, only v2 gives the slice's own UUID.
    ask = getattr(driver, "cuDeviceGetUuid_v2", None) or getattr(driver, "cuDeviceGetUuid", None)
    device = ctypes.c_int()
    uuid = ctypes.create_string_buffer(16)
    if ask is None or driver.cuDeviceGet(ctypes.byref(device), ordinal) or ask(uuid, device):
        return None
    return uuid.raw.hex()


PINNING = NvidiaPinning
