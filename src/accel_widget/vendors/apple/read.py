"""Joins the GPU's figures with what sysctl says of the machine."""

from __future__ import annotations

import ctypes
import platform
import re
from dataclasses import dataclass

from accel_widget import log, system
from accel_widget.model import Device, Finding, Memory
from accel_widget.system import tools
from accel_widget.system.host import system_memory
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors.apple import ioreg
from accel_widget.vendors.findings import as_info, as_warning
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe

_METAL = -1
_FRAMEWORKS = "/System/Library/Frameworks"
_NAMES = ("hw.memsize", "hw.optional.arm64", "sysctl.proc_translated", "machdep.cpu.brand_string")

_tool_failed = as_warning(
    "apple.no-metrics",
    "Figures of the Apple GPU are unknown: {error}.",
    Advice(
        "Check that these work in a terminal:",
        terminal("sysctl hw.memsize"),
        terminal("ioreg -a -r -d 1 -c IOAccelerator"),
    ),
)
_no_gpu = as_info(
    "apple.no-gpu",
    "This Mac has Apple silicon, but macOS lists no Apple GPU, as happens in a virtual machine.",
    "Use the CPU here, or run the notebook on the Mac itself.",
)
_rosetta = as_warning(
    "apple.rosetta",
    "This Python is an x86_64 one that Rosetta translates, so it gets only Intel builds of torch, "
    "which may refuse MPS features such as bfloat16.",
    "Make the environment again with an arm64 Python: platform.machine() must say 'arm64'.",
)


@dataclass(frozen=True)
class _Mac:
    ram: int
    apple_silicon: bool
    translated: bool
    chip: str | None


class AppleReader:
    def __init__(self) -> None:
        self._mac: _Mac | None = None
        self._asked_metal = False
        self._working_set: int | None = None

    def read(self, probe: Probe) -> DriverReport:
        findings: list[Finding] = []
        try:
            self._mac = self._mac or _ask_sysctl(0.8 * probe.timeout)
        except tools.ToolError as error:
            log.swallowed()
            findings.append(_tool_failed(error=error))
        mac = self._mac
        if mac and not mac.apple_silicon:
            return DriverReport("apple")
        probe.enter(None)  # The second command gets a deadline of its own.
        try:
            gpu = ioreg.read(0.8 * probe.timeout)
            findings += [_no_gpu()] if mac and gpu is None else []
        except tools.ToolError as error:
            log.swallowed()
            findings.append(_tool_failed(error=error))
            gpu = ioreg.Gpu() if mac else None
        if gpu is None:
            return DriverReport("apple", findings=tuple(findings))
        findings += [_rosetta()] if mac and mac.translated else []
        if not self._asked_metal and probe.enter(_METAL):
            self._asked_metal, self._working_set = True, _ask_metal()
            probe.enter(None)
        reading = DeviceReading(_device(gpu, mac, self._working_set), integrated=True)
        return DriverReport("apple", (reading,), tuple(findings))


def _ask_sysctl(timeout: float) -> _Mac:
    # With -i, it passes over the names that an Intel Mac lacks.
    output = tools.run(str(system.path("/usr/sbin/sysctl")), "-i", *_NAMES, timeout=timeout)
    values = {name: value.strip() for name, value in re.findall(r"^([\w.]+): (.*)$", output, re.M)}
    ram, arm64, translated, chip = map(values.get, _NAMES)
    if ram is None or not re.fullmatch(r"[1-9][0-9]{0,15}", ram):
        raise tools.ToolError(f"sysctl did not give the size of the memory ({output[:60]!r})")
    # sysctl speaks of itself, and a native Python can have inherited a preference for x86_64 children.
    return _Mac(int(ram), arm64 == "1", translated == "1" and platform.machine() == "x86_64", chip or None)


def _device(gpu: ioreg.Gpu, mac: _Mac | None, working_set: int | None) -> Device:
    chip = gpu.name or (mac.chip if mac else None)
    return Device(
        "apple:0",
        "apple",
        0,
        name=f"{chip} ({gpu.cores} cores)" if chip and gpu.cores else chip,
        model=chip and chip.removeprefix("Apple "),
        # The desktop always has memory and load on the GPU, and nothing tells a job's from those.
        state="unknown",
        exclusive=False,
        memory=_memory(mac.ram if mac else None, gpu.allocated, working_set),
        utilization=gpu.utilization,
    )


def _memory(ram: int | None, allocated: int | None, working_set: int | None) -> Memory:
    if ram is None or allocated is None:
        return Memory(ram, shared=True)
    # Allocations can be swapped out, and so exceed the RAM. What the CPU uses is not free either.
    used, available = min(allocated, ram), system_memory().free
    if working_set is None or available is None:
        return Memory(ram, used, shared=True)
    room = max(min(ram, working_set) - used, 0)
    return Memory(ram, used, min(room, available), shared=True)


def _ask_metal() -> int | None:
    """What the GPU may keep resident. It allocates nothing, and follows the sysctl iogpu.wired_limit_mb."""
    with log.suppress(OSError):  # Outside an app, Metal has no default device without this.
        ctypes.CDLL(str(system.path(f"{_FRAMEWORKS}/CoreGraphics.framework/CoreGraphics")))
    with log.suppress(OSError, AttributeError):
        metal = ctypes.CDLL(str(system.path(f"{_FRAMEWORKS}/Metal.framework/Metal")))
        objc = ctypes.CDLL(str(system.path("/usr/lib/libobjc.A.dylib")))
        device = ctypes.CFUNCTYPE(ctypes.c_void_p)(("MTLCreateSystemDefaultDevice", metal))()
        selector = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("sel_registerName", objc))
        send = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_void_p)(("objc_msgSend", objc))
        if device:
            return int(send(device, selector(b"recommendedMaxWorkingSetSize"))) or None
    return None


READER = AppleReader
