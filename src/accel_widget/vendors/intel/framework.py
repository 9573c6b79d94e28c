"""The runtime and the torch that the user's code may have loaded in this process. Starts neither."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from accel_widget import log
from accel_widget.model import Device, Memory
from accel_widget.vendors.contract import Measured, Report, Runtime
from accel_widget.vendors.intel import checks

# The driver reads the mask as it is loaded. SYCL loads its adapter as it reads the selector.
_STARTED = re.compile(rb"/lib(?:ze_intel_gpu|ur_adapter_level_zero|pi_level_zero)\w*\.so")
# Under a selector that leaves Level Zero out, SYCL settles on it and loads no adapter (measured, 2026.2).
_LOADED = re.compile(rb"/lib(?:sycl|ze_loader)[\w-]*\.so")
# torch's total leaves out about a twentieth of the card, and its free figure stops at that total.
_HELD_BACK = 0.07


def runtime() -> Runtime:
    """torch.xpu.is_initialized() stays False after the is_available() that fixed the devices."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as status:
            size = re.search(rb"VmLib:\s*([1-9]\d*)", status.read())
        return _mapped(size[1] if size else object())
    except OSError:
        log.swallowed()
        return Runtime("absent")


@functools.lru_cache(maxsize=1)
def _mapped(code_size: object) -> Runtime:
    """The list takes milliseconds to read, so it is read again only when the mapped code has changed size."""
    with open("/proc/self/maps", "rb") as file:
        maps = file.read()
    return Runtime("started" if _STARTED.search(maps) else "loaded" if _LOADED.search(maps) else "absent")


def torch_names(visible: Sequence[str], report: Report) -> Mapping[str, str]:
    """torch takes integrated GPUs only where it sees no discrete one."""
    integrated = {reading.device.id for reading in report.readings if reading.integrated}
    taken = [id_ for id_ in visible if id_ not in integrated] or visible
    return {id_: f"xpu:{position}" for position, id_ in enumerate(taken)}


def measure(report: Report, visible: Sequence[str]) -> Measured:
    """mem_get_info creates a context, so it is asked only where torch has one already."""
    xpu: Any = sys.modules.get("torch.xpu")
    taken = list(torch_names(visible, report))
    wanted = [
        d for d in report.devices if d.id in taken and d.memory.used is None and d.state != "unavailable"
    ]
    try:
        # With another count, torch's numbers are not the ones that we think.
        if not wanted or xpu is None or not xpu.is_initialized() or xpu.device_count() != len(taken):
            return Measured()
        reserved = {device.id: xpu.memory_reserved(taken.index(device.id)) for device in wanted}
    except Exception:  # A torch that is half imported, or too old to count its memory.
        log.swallowed()
        return Measured()
    memory: dict[str, Memory] = {}
    failures: dict[str, str] = {}
    for device in (device for device in wanted if reserved[device.id]):
        try:
            free, total = xpu.mem_get_info(taken.index(device.id))
            memory[device.id] = _checked(device, int(free), int(total), reserved[device.id])
        except Exception as error:  # Absent before torch 2.6, and refused by some builds and cards.
            log.swallowed()
            failures[device.id] = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return Measured(memory, (checks.torch_cannot_measure(failures),) if failures else ())


def _checked(device: Device, free: int, total: int, reserved: int) -> Memory:
    """On some cards the free figure never changes."""
    if not 0 < free < total or not reserved <= min(total, total - free + _HELD_BACK * total):
        raise ValueError("its figure does not count the memory that torch itself holds")
    if not device.memory.shared and total < 0.75 * (device.memory.total or 0):
        raise ValueError("it sees only part of the card")
    used = max(total - free, reserved)
    return Memory(total, used, total - used, device.memory.shared)
