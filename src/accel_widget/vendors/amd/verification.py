"""For `verify`: the figures of amd-smi or rocm-smi, and ROCm through libamdhip64 alone."""

from __future__ import annotations

import ctypes
import ctypes.util
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from accel_widget import log, system
from accel_widget.model import Device, Memory
from accel_widget.system import pci_bus, tools
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import (
    Listing,
    SkippedError,
    Verification,
    call,
    find_tool,
    number,
    whole,
)
from accel_widget.wording import MIB

_ROCM = "/opt/rocm"
_ROCM_SMI_OPTIONS = ("--showbus", "--showmeminfo", "vram", "--showuse", "--showtemp", "--showpower", "--json")
# A row of a tool, until it is matched to one of our devices.
_row = partial(Device, "", "amd", 0)


class AmdVerification(Verification):
    obstacle = None

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        failure: Exception = SkippedError("Neither amd-smi nor rocm-smi is installed.")
        for name, read in (("amd-smi", _amd_smi), ("rocm-smi", _rocm_smi)):
            if tool := find_tool(name, f"{_ROCM}/bin"):
                try:
                    return Listing(name, _under_our_ids(read(tool, timeout), report))
                except tools.ToolError as error:
                    log.swallowed()
                    failure = error
        raise failure

    def start(self, torch: Any) -> Sequence[str | None]:
        self._hip, count = _library(), ctypes.c_int()
        call(self._hip, "hipGetDeviceCount", ctypes.byref(count))
        addresses = [ctypes.create_string_buffer(64) for _ in range(count.value)]
        for ordinal, address in enumerate(addresses):
            call(self._hip, "hipDeviceGetPCIBusId", address, len(address), ordinal)
        return [pci_bus.address(address.value.decode()) for address in addresses]

    def matches(self, name: str, report: DriverReport) -> Sequence[str]:
        # HIP's function number need not be the card's, so partitions cannot be told apart.
        return [device.id for device in report.devices if (device.pci or "")[:-1] == name[:-1]]

    def allocate(self, size: int) -> None:
        pointer = ctypes.c_void_p()
        call(self._hip, "hipMalloc", ctypes.byref(pointer), ctypes.c_size_t(size))
        call(self._hip, "hipMemset", pointer, 1, ctypes.c_size_t(size))
        call(self._hip, "hipDeviceSynchronize")


def _library() -> ctypes.CDLL:
    """torch brings a HIP of its own, and a process must not run two."""
    loaded = re.search(r"/.*/libamdhip64[^/\n]*", system.text("/proc/self/maps") or "")
    installed = ("libamdhip64.so", str(system.path(f"{_ROCM}/lib/libamdhip64.so")))
    for name in [loaded[0]] if loaded else filter(None, (*installed, ctypes.util.find_library("amdhip64"))):
        with log.suppress(OSError):
            return ctypes.CDLL(name)
    raise SkippedError("libamdhip64 cannot be loaded. It comes with ROCm, and with a ROCm build of torch.")


def _under_our_ids(rows: Sequence[Device], report: DriverReport) -> list[Device]:
    """In a container the tools also list the cards that it was not given, so those are left out."""
    by_address, devices = {row.pci: row for row in rows}, []
    for device in report.devices:
        if device.parent:  # The tools' figures are the whole card's, or differ with the release.
            devices.append(Device(device.id, "amd", 0))
        elif row := by_address.get(device.pci):
            # An APU's VRAM is only the part that the firmware set aside.
            memory = Memory() if device.memory.shared else row.memory
            devices.append(replace(row, id=device.id, memory=memory))
    return devices


def _json(tool: str, *arguments: str, timeout: float) -> Any:
    output = tools.run(tool, *arguments, timeout=timeout)
    # Both tools can print advice before the document.
    for start in re.finditer(r"^[\[{]", output, re.M):
        with log.suppress(ValueError):
            return json.JSONDecoder().raw_decode(output, start.start())[0]
    raise tools.ToolError(f"{Path(tool).name} printed no JSON")


def _amd_smi(tool: str, timeout: float) -> list[Device]:
    def gpus(*arguments: str) -> Any:
        document = _json(tool, *arguments, "--json", timeout=timeout)
        return document["gpu_data"] if isinstance(document, dict) else document  # A list until ROCm 7.

    addresses = {gpu["gpu"]: pci_bus.address(gpu.get("bdf")) for gpu in gpus("list")}
    metrics = gpus("metric", "--mem-usage", "--usage", "--temperature", "--power")
    return [_amd_smi_row(gpu, addresses.get(gpu["gpu"])) for gpu in metrics]


def _amd_smi_row(gpu: Any, pci: str | None) -> Device:
    # Its MB is 2**20 bytes.
    total, used = (whole(_value(gpu, "mem_usage", key), MIB) for key in ("total_vram", "used_vram"))
    return _row(
        pci=pci,
        memory=Memory(total, used),
        utilization=whole(_value(gpu, "usage", "gfx_activity")),
        temperature=whole(_value(gpu, "temperature", "edge")),
        power=number(_value(gpu, "power", "socket_power")),
    )


def _value(found: Any, *keys: str) -> Any:
    """Any level can be "N/A", and a figure can be bare or have a value and a unit."""
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found.get("value") if isinstance(found, dict) else found


def _rocm_smi(tool: str, timeout: float) -> list[Device]:
    document = _json(tool, *_ROCM_SMI_OPTIONS, timeout=timeout)
    return [rocm_smi_row(card) for name, card in document.items() if name.startswith("card")]


def rocm_smi_row(card: Mapping[str, str]) -> Device:
    total, used = (whole(card.get(f"VRAM {kind} Memory (B)")) for kind in ("Total", "Total Used"))
    powers = (number(card.get(f"{k} Graphics Package Power (W)")) for k in ("Average", "Current Socket"))
    return _row(
        pci=pci_bus.address(card.get("PCI Bus")),
        memory=Memory(total, used),
        utilization=whole(card.get("GPU use (%)")),
        temperature=whole(card.get("Temperature (Sensor edge) (C)")),
        power=next((watts for watts in powers if watts is not None), None),
    )


VERIFICATION = AmdVerification
