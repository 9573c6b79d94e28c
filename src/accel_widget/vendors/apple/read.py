"""Joins the GPU's entry in the I/O Registry, which any user may read, with what sysctl says."""

from __future__ import annotations

import ctypes
import platform
import plistlib
import re
from dataclasses import dataclass

from accel_widget import log, system
from accel_widget.model import Device, Finding, Memory
from accel_widget.system import tools
from accel_widget.system.host import system_memory
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.outside import quoted
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe, as_info, as_warning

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
            gpu = _read_ioreg(0.8 * probe.timeout)
            findings += [_no_gpu()] if mac and gpu is None else []
        except tools.ToolError as error:
            log.swallowed()
            findings.append(_tool_failed(error=error))
            gpu = Gpu() if mac else None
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
        raise tools.ToolError(f"sysctl did not give the size of the memory ({quoted(output[:60])})")
    # sysctl speaks of itself, and a native Python can have inherited a preference for x86_64 children.
    return _Mac(int(ram), arm64 == "1", translated == "1" and platform.machine() == "x86_64", chip or None)


def _device(gpu: Gpu, mac: _Mac | None, working_set: int | None) -> Device:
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


@dataclass(frozen=True)
class Gpu:
    name: str | None = None
    cores: int | None = None
    utilization: int | None = None
    # Bytes that all processes hold. "In use system memory" leaves out a model that is loaded but idle.
    allocated: int | None = None


def _read_ioreg(timeout: float) -> Gpu | None:
    arguments = ("-a", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
    return parse_ioreg(tools.run(str(system.path("/usr/sbin/ioreg")), *arguments, timeout=timeout))


def parse_ioreg(output: str) -> Gpu | None:
    """None if no Apple GPU is listed. With nothing to list, ioreg prints nothing."""
    if not output.strip():
        return None
    # The registry's strings can hold control characters, which XML forbids.
    document = re.sub(r"[\0-\b\v\f\x0e-\x1f]", "", output[output.find("<plist") : output.rfind("</plist>")])
    try:
        entries = plistlib.loads(f"{document}</plist>".encode(), fmt=plistlib.FMT_XML)
    except Exception:  # plistlib lets out expat's errors, and several built-in ones.
        log.swallowed()
        entries = None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise tools.ToolError(
            f"ioreg's output is something other than a property list ({quoted(output[:60])})"
        )
    for entry in entries:
        kind, name, figures = (entry.get(key) for key in ("IOClass", "model", "PerformanceStatistics"))
        if isinstance(kind, str) and kind.startswith("AGXAccelerator"):
            figures = figures if isinstance(figures, dict) else {}
            return Gpu(
                name=name.strip() or None if isinstance(name, str) else None,
                cores=_count(entry.get("gpu-core-count"), 1024),
                utilization=_count(figures.get("Device Utilization %"), 100),
                allocated=_count(figures.get("Alloc system memory"), 2**50),
            )
    return None


def _count(value: object, most: int) -> int | None:
    return value if type(value) is int and 0 <= value <= most else None
