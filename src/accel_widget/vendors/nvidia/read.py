"""Reads NVIDIA GPUs through NVML. Runs in the probe alone."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from accel_widget import log, system
from accel_widget.model import Device, Finding, Memory, changed
from accel_widget.system import pci_bus, recent
from accel_widget.system.host import system_memory
from accel_widget.vendors.nvidia import cards_on_bus, checks, is_jetson
from accel_widget.vendors.nvidia.nvml import Calls, counters, pynvml
from accel_widget.vendors.nvidia.occupancy import IDLE_LEVEL, Openers, Process, occupancy
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe, is_working, may_be_ours

_PROHIBITED, _EXCLUSIVE = 2, (1, 3)
_MEMORY_V2 = 0x02000028  # nvmlMemory_v2 in nvml.h.
_MOST_LISTINGS = 3
# A Device's fields, by name. They are gathered first, since each copy of a frozen record is slow.
_Fields = dict[str, Any]
# By device id: what the driver said, and the fields that follow from it.
_Lately = dict[str, tuple[object, _Fields]]


class NvidiaReader:
    def __init__(self) -> None:
        self._versions: tuple[str, ...] | None = None
        self._driver: dict[str, int | None] = {}
        self._count = 0
        self._openers = Openers()

    def read(self, probe: Probe) -> DriverReport:
        try:
            if self._versions is None:
                self._start()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            log.swallowed()
            self._versions, self._count = None, 0
            # NVML counts its starts, and only the first of them looks at the driver.
            with log.suppress(pynvml.NVMLError):
                Calls().get("shutdown", "nvmlShutdown")
            if is_jetson():
                return DriverReport("nvidia", (_bare_jetson(),), (checks.NO_METRICS,))
            return DriverReport("nvidia", findings=(checks.driver_failure(error.value, str(error)),))
        readings: list[DeviceReading] = []
        findings = [checks.NO_DEVICES] if count == 0 and cards_on_bus() else []
        machine = {**self._driver, "mps": recent.cached("MPS", _uses_mps)}
        if count != self._count:  # An index may now mean another GPU.
            recent.forget()
        self._count = count
        for index in range(count):
            readings += _gpu(index, probe, machine, findings)
        probe.enter(None)
        if readings:
            findings += recent.cached("unbound", lambda: checks.unbound({r.device.pci for r in readings}))
        found = tuple(self._openers.add_to(readings, probe))
        return DriverReport("nvidia", found, tuple(findings), self._versions or ())

    def _start(self) -> None:
        pynvml.nvmlInit()
        calls = Calls()
        driver = calls.get("driver", "nvmlSystemGetDriverVersion")
        cuda = calls.get("CUDA", "nvmlSystemGetCudaDriverVersion")
        versions = (driver and f"driver {driver}", cuda and f"CUDA {cuda // 1000}.{cuda % 1000 // 10}")
        self._versions = tuple(filter(None, versions))
        major = re.match(r"\d+", driver or "")
        self._driver = {"driver": int(major[0]) if major else None, "cuda": cuda or None}


class _Setup(NamedTuple):
    """What seldom changes about a GPU. Live passes reuse it for some seconds."""

    handle: Any
    # With no figure yet.
    reading: DeviceReading
    mode: int | None
    # None where the driver failed to say.
    is_split: bool | None


def _gpu(index: int, probe: Probe, machine: _Fields, findings: list[Finding]) -> list[DeviceReading]:
    """One GPU, followed by its MIG slices."""
    id_ = f"nvidia:{index}"
    place: _Fields = {"id": id_, "vendor": "nvidia", "index": index, "state": "unavailable"}
    if not probe.enter(index):
        return [DeviceReading(Device(**place), extra={**machine, "access": "silent"})]
    calls = Calls()
    setups = recent.cached("NVIDIA setups", dict[int, _Setup])
    try:
        handle, blank, mode, is_split = setup = setups.pop(index, None) or _setup(calls, place, machine)
        place = vars(blank.device)
        uuid, figures = blank.device.uuid, _sensors(calls, handle, blank.device.uuid)
        if is_split:
            figures["memory"] = _memory(calls, handle, blank.device.name)
            whole = changed(blank, device=changed(blank.device, **figures), split=True)
            readings = [whole, *_slices(calls, handle, whole, probe)]
            findings += [] if readings[1:] else [checks.no_slices(id_)]
        elif is_split is None:
            # If it is split after all, a pin of it would give one slice.
            readings = [
                changed(
                    blank, device=changed(blank.device, **figures), extra={**blank.extra, "access": "unsure"}
                )
            ]
        else:
            figures |= _usage(calls, handle, blank.device, figures["utilization"], probe)
            counts = counters(handle, uuid) if may_be_ours(figures.get("holders"), figures["state"]) else {}
            readings = [changed(blank, device=changed(blank.device, **figures), **counts)]
        findings += _health(calls, handle, uuid, id_)
    except pynvml.NVMLError as error:
        log.swallowed()
        findings.append(checks.device_failure(id_, error.value, str(error)))
        access = "denied" if error.value == checks.NO_PERMISSION else "lost"
        return [DeviceReading(Device(**place), extra={**machine, "access": access})]
    if calls.failed:
        findings.append(checks.metrics_failure(id_, calls.failed))
    else:
        setups[index] = setup
    if mode == _PROHIBITED:
        findings.append(checks.prohibited(id_))
        return [replace(r, device=replace(r.device, state="unavailable")) for r in readings]
    return readings


def _setup(calls: Calls, place: _Fields, machine: _Fields) -> _Setup:
    """It adds to `place` as it goes, so that a GPU which fails halfway still has its name."""
    handle = pynvml.nvmlDeviceGetHandleByIndex(place["index"])
    mode = calls.get("compute mode", "nvmlDeviceGetComputeMode", handle)
    place |= _identity(calls, handle)
    place["pci"] = _pci_address(calls, handle, place["uuid"])
    device = Device(**place, exclusive=None if mode is None else mode in _EXCLUSIVE)
    extra = {**machine, "architecture": _architecture(calls, handle, device.uuid)}
    is_split = bool((calls.get("MIG mode", "nvmlDeviceGetMigMode", handle) or [0])[0])
    return _Setup(
        handle, DeviceReading(device, extra=extra), mode, None if "MIG mode" in calls.failed else is_split
    )


def _identity(calls: Calls, handle: Any) -> _Fields:
    uuid = calls.get("UUID", "nvmlDeviceGetUUID", handle) or None
    name = calls.get_once(uuid, "name", "nvmlDeviceGetName", handle) or None
    return {"name": name, "model": name and model_of(name), "uuid": uuid}


def _pci_address(calls: Calls, handle: Any, uuid: str | None) -> str | None:
    info = calls.get_once(uuid, "PCI address", "nvmlDeviceGetPciInfo", handle)
    try:
        return None if info is None else pci_bus.address(info.busId)
    except UnicodeDecodeError:  # The bindings decode a field only as it is read.
        log.swallowed()
        return None


def _architecture(calls: Calls, handle: Any, uuid: str | None) -> str | None:
    capability = calls.get_once(uuid, "architecture", "nvmlDeviceGetCudaComputeCapability", handle)
    major, minor = capability or (0, 0)
    return f"sm_{major}{minor}" if major > 0 else None


def _health(calls: Calls, handle: Any, uuid: str | None, device: str) -> list[Finding]:
    # Uncorrected errors since the driver was loaded. The lifetime count includes those long since repaired.
    errors = calls.get_recent(uuid, "ECC errors", "nvmlDeviceGetTotalEccErrors", handle, 1, 0)
    # The second is its name before driver 535.
    names = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
    reasons = calls.get_first("throttling", names, handle)
    return list(filter(None, (checks.ecc_errors(device, errors), checks.throttled(device, reasons))))


@functools.lru_cache(64)
def model_of(name: str) -> str:
    """H100 for "NVIDIA H100 80GB HBM3", RTX 4070 Ti SUPER for "NVIDIA GeForce RTX 4070 Ti SUPER"."""
    rest = re.sub(r"^(NVIDIA |Tesla |GeForce |GRID )+", "", name)
    chip = re.match(r"[A-Z]{1,2}\d+[A-Z]?\b", rest)
    return chip[0] if chip else rest


def _sensors(calls: Calls, handle: Any, uuid: str | None) -> _Fields:
    rates = calls.get("load", "nvmlDeviceGetUtilizationRates", handle)
    load = None if rates is None else rates.gpu
    if load is None:
        # A GPU that needs a reset may read as empty, with load "not supported", and say so only here.
        Calls().get("performance state", "nvmlDeviceGetPerformanceState", handle)
    power = calls.get("power", "nvmlDeviceGetPowerUsage", handle)
    limit = calls.get_recent(uuid, "power limit", "nvmlDeviceGetEnforcedPowerLimit", handle)
    # CUDA 14 is to drop the first, and older drivers lack the second.
    names = ("nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV")
    temperature = calls.get_first("temperature", names, handle, 0)
    return {
        "utilization": load if load is not None and load <= 100 else None,
        "temperature": temperature,
        "power": None if power is None else power / 1000,
        "power_limit": limit / 1000 if limit else None,
    }


def _memory(calls: Calls, handle: Any, name: str | None) -> Memory:
    # Only v2 leaves the driver's reserved memory out of `used`, as nvidia-smi does.
    memory = calls.get("memory", "nvmlDeviceGetMemoryInfo", handle, _MEMORY_V2)
    if memory is not None:
        return Memory(memory.total, memory.used, memory.free) if memory.total else Memory()
    v2_code = calls.code
    memory = calls.get("memory", "nvmlDeviceGetMemoryInfo", handle)
    if memory is not None and memory.total:
        # A driver too old for v2 has an nvidia-smi that shows the v1 figure.
        used = memory.used if v2_code == checks.FUNCTION_NOT_FOUND else None
        return Memory(memory.total, used, memory.free)
    unsupported = calls.code == checks.NOT_SUPPORTED and v2_code in (calls.code, checks.FUNCTION_NOT_FOUND)
    if unsupported and _shares_system_memory(name):
        return replace(system_memory(), shared=True)
    return Memory()


def _shares_system_memory(name: str | None) -> bool:
    """A card with memory of its own can say "not supported" too, so only known machines count."""
    # In a container, only the name may show that this is a Jetson.
    return bool(re.search(r"\b(GB10|Orin|Thor|Xavier|Tegra|nvgpu)\b", name or "")) or is_jetson()


def _usage(calls: Calls, handle: Any, device: Device, load: int | None, probe: Probe) -> _Fields:
    memory = _memory(calls, handle, device.name)
    if memory.shared and device.pci is None:
        return {"memory": memory, "state": "unknown"}  # JetPack 6 lists junk for PIDs.
    memory, compute = _with_processes(calls, handle, device.name, memory)
    # A job that is under way holds the same memory for hours, and so does a desktop.
    seen = (memory.used, memory.free, compute or (compute, is_working(load)))
    lately = recent.cached("NVIDIA usage", _Lately)
    if device.id not in lately or lately[device.id][0] != seen or calls.failed:
        state, holders = occupancy(memory, load, compute, list_processes(calls, handle, "Graphics"), probe)
        lately[device.id] = (
            None if calls.failed else seen,
            {"memory": memory, "state": state, "holders": holders},
        )
    return lately[device.id][1]


def _with_processes(
    calls: Calls, handle: Any, name: str | None, memory: Memory
) -> tuple[Memory, list[Process] | None]:
    """Of one moment. What a job frees between the driver's two answers would look like a stranger's."""
    for _ in range(_MOST_LISTINGS):
        compute = list_processes(calls, handle, "Compute")
        listed = sum(process.memory or 0 for process in compute or ())
        if not listed or memory.used is None or memory.shared or abs(memory.used - listed) <= IDLE_LEVEL:
            break
        earlier, memory = memory, _memory(calls, handle, name)
        if memory.used == earlier.used:
            break
    return memory, compute


def _slices(calls: Calls, handle: Any, whole: DeviceReading, probe: Probe) -> Iterator[DeviceReading]:
    parent = whole.device
    for slot in range(calls.get("slices", "nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
        part = calls.get("slices", "nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        if part is None:
            continue
        fields: _Fields = _identity(calls, part) | {"pci": parent.pci, "exclusive": parent.exclusive}
        device = Device(f"{parent.id}.{slot}", "nvidia", parent.index, parent.id, **fields)
        device = changed(device, **_usage(calls, part, device, None, probe))
        gpu_instance = calls.get("slices", "nvmlDeviceGetGpuInstanceId", part)
        compute_instance = calls.get("slices", "nvmlDeviceGetComputeInstanceId", part)
        alias = f"MIG-{parent.uuid}/{gpu_instance}/{compute_instance}"
        # A container may have it in another slot.
        yield DeviceReading(device, extra={**whole.extra, "alias": alias, "identity": device.uuid})


def _bare_jetson() -> DeviceReading:
    """JetPack 5 has no NVML, but a Jetson always has one GPU, on the system's memory."""
    name = system.text(system.path("/proc/device-tree/model"))
    memory = replace(system_memory(), shared=True)
    return DeviceReading(
        Device("nvidia:0", "nvidia", 0, name=name, model=name and model_of(name), memory=memory)
    )


def _uses_mps() -> bool:
    return "CUDA_MPS_PIPE_DIRECTORY" in os.environ or os.path.exists(system.path("/tmp/nvidia-mps/control"))


# nvmlProcessInfo_v2_t in nvml.h: the PID, its bytes, and two ids of a slice.
_RECORD = struct.Struct("I4xQ8x")
_NO_FIGURE = 2**64 - 1
_ROOM = 64
_records = ctypes.create_string_buffer(_ROOM * _RECORD.size)


def list_processes(calls: Calls, handle: Any, kind: str) -> list[Process] | None:
    """`kind` is Compute or Graphics."""
    # v2 first: early R535 drivers fill v3's records at another size, which scrambles the PIDs.
    name = f"nvmlDeviceGet{kind}RunningProcesses_v2"
    # The bindings ask twice, first for the number, and this is the dearest question of every sample.
    call = getattr(pynvml.nvmlLib, name, None)
    count = ctypes.c_uint(_ROOM)
    if call and call(handle, ctypes.byref(count), _records) == 0:
        records = _RECORD.iter_unpack(_records[: count.value * _RECORD.size])  # type: ignore[arg-type]
        return [Process(pid, None if memory == _NO_FIGURE else memory) for pid, memory in records]
    found = calls.get_first("processes", (name, name.replace("_v2", "_v3")), handle)
    return None if found is None else [Process(item.pid, item.usedGpuMemory) for item in found]


READER = NvidiaReader
