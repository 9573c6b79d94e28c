"""For `verify`: nvidia-smi's figures, and CUDA through libcuda alone."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from accel_widget.model import Device, Holder, Memory
from accel_widget.system import container, pci_bus, tools
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.verification import (
    FailedError,
    Listing,
    SkippedError,
    Verification,
    call,
    find_tool,
    number,
    whole,
)
from accel_widget.wording import MIB

_INVALID_DEVICE = 101


class NvidiaVerification(Verification):
    obstacle = None

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        if (tool := find_tool("nvidia-smi", "/usr/lib/wsl/lib", "/usr/local/nvidia/bin")) is None:
            raise SkippedError("nvidia-smi is not installed.")
        # Only the list has the indices and the slices' UUIDs, and only the XML has the slices' memory.
        names = tools.run(tool, "-L", timeout=timeout)
        document = tools.run(tool, "-q", "-x", timeout=timeout)
        return Listing("nvidia-smi", list(parse(names, document, report)))

    def start(self, torch: Any) -> Sequence[str | None]:
        try:
            self._cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError as error:
            # A container can be given NVML without CUDA.
            raise SkippedError("libcuda cannot be loaded.", str(error)) from None
        if code := self._cuda.cuInit(0):
            name = ctypes.c_char_p()
            if hasattr(self._cuda, "cuGetErrorName"):
                self._cuda.cuGetErrorName(code, ctypes.byref(name))
            meaning = f" ({name.value.decode()})" if name.value else ""
            raise FailedError(f"cuInit returned error {code}{meaning}.")
        return list(self._uuids())

    def _uuids(self) -> Iterator[str]:
        """Not by cuDeviceGetCount: the refusal of a late pin rests on that call, and is checked apart."""
        # Under MIG, only v2 gives the slice's own UUID.
        ask = "cuDeviceGetUuid_v2" if hasattr(self._cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        device = ctypes.c_int()
        uuid = ctypes.create_string_buffer(16)
        for ordinal in count():
            if (code := self._cuda.cuDeviceGet(ctypes.byref(device), ordinal)) == _INVALID_DEVICE:
                return
            if code:
                raise FailedError(f"cuDeviceGet returned error {code}.")
            call(self._cuda, ask, uuid, device)
            yield uuid.raw.hex()

    def matches(self, name: str, report: DriverReport) -> Sequence[str]:
        named = [d.id for d in report.devices if (d.uuid or "")[4:].replace("-", "") == name]
        usable = [reading.device for reading in report.readings if not reading.split]
        return (
            [device.id for device in usable if device.id in named]
            or [device.id for device in usable if device.parent in named]  # An old driver names the GPU.
            or [device.id for device in usable if device.uuid is None]
        )

    def allocate(self, size: int) -> None:
        device = ctypes.c_int()
        context = ctypes.c_void_p()
        pointer = ctypes.c_uint64()
        call(self._cuda, "cuDeviceGet", ctypes.byref(device), 0)
        # The primary context is also torch's. A GPU in exclusive mode would refuse a second one.
        call(self._cuda, "cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call(self._cuda, "cuCtxSetCurrent", context)
        call(self._cuda, "cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
        call(self._cuda, "cuMemsetD8_v2", pointer, ctypes.c_ubyte(1), ctypes.c_size_t(size))
        call(self._cuda, "cuCtxSynchronize")

    def may_hide_holders(self, reading: DeviceReading) -> bool:
        # The Multi-Process Service holds the GPU for its clients.
        return super().may_hide_holders(reading) or bool(reading.extra.get("mps"))


def parse(names: str, document: str, report: DriverReport) -> Iterator[Device]:
    """From the output of `nvidia-smi -L` and of `nvidia-smi -q -x`."""
    try:
        gpus = {gpu.findtext("uuid"): gpu for gpu in ElementTree.fromstring(document).iterfind("gpu")}
    except ElementTree.ParseError as error:
        raise tools.ToolError(f"nvidia-smi printed no XML ({error})") from None
    ours = {(device.parent, device.uuid): device.id for device in report.devices}
    for index, uuid, below in re.findall(r"^GPU (\d+):.*\(UUID: (\S+)\)\s*?$((?:\n +MIG .*)*)", names, re.M):
        gpu = gpus.get(uuid, Element("gpu"))
        parent = _gpu(int(index), uuid, gpu)
        yield parent
        uuids = dict(re.findall(r"Device +(\d+): \(UUID: (\S+)\)", below))
        for part in gpu.iterfind("mig_devices/mig_device"):
            position = part.findtext("index")
            yield Device(
                # Our ids are NVML's slots, which can have gaps that nvidia-smi's numbers may not.
                ours.get((parent.id, uuids.get(position)), f"{parent.id}.{position}"),
                "nvidia",
                parent.index,
                uuid=uuids.get(position),
                memory=_memory(part),
                holders=_holders(gpu, part),
            )


def _gpu(index: int, uuid: str, gpu: Element) -> Device:
    def power(*tags: str) -> float | None:
        """The section and its tags were renamed in drivers 535 and 570."""
        paths = (f"{section}/{tag}" for section in ("gpu_power_readings", "power_readings") for tag in tags)
        return next((watts for path in paths if (watts := number(gpu.findtext(path))) is not None), None)

    return Device(
        f"nvidia:{index}",
        "nvidia",
        index,
        name=gpu.findtext("product_name"),
        uuid=uuid,
        pci=pci_bus.address(gpu.get("id")),
        memory=_memory(gpu),
        utilization=whole(gpu.findtext("utilization/gpu_util")),
        temperature=whole(gpu.findtext("temperature/gpu_temp")),
        power=power("power_draw", "average_power_draw", "instant_power_draw"),
        power_limit=power("enforced_power_limit", "current_power_limit"),
        holders=None if gpu.findtext("mig_mode/current_mig") == "Enabled" else _holders(gpu, None),
    )


def _memory(gpu: Element) -> Memory:
    total, used, free = (whole(gpu.findtext(f"fb_memory_usage/{k}"), MIB) for k in ("total", "used", "free"))
    return Memory(total, used, free) if total else Memory()


def _holders(gpu: Element, part: Element | None) -> tuple[Holder, ...]:
    """The compute processes of a GPU, or of one of its slices."""
    place = ("gpu_instance_id", "compute_instance_id")
    # gVisor lists all of its sandbox as PID 1, which our reader translates.
    sandbox = 1 if container.in_pid_namespace() else None
    return tuple(
        Holder(pid)
        for process in gpu.iterfind("processes/process_info")
        if process.findtext("type") == "C" and (pid := whole(process.findtext("pid"))) and pid != sandbox
        if part is None or all(process.findtext(tag) == part.findtext(tag) for tag in place)
    )


VERIFICATION = NvidiaVerification
