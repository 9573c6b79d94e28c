"""Joins the figures of Sysman with sysfs and with the DRM clients. Without Sysman, dpctl lists the GPUs."""

from __future__ import annotations

import importlib
import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accel_widget import log, system
from accel_widget.model import Device, Finding, Memory, State
from accel_widget.system import container, descriptors
from accel_widget.system.descriptors import DrmClient
from accel_widget.system.host import system_memory
from accel_widget.system.processes import status_field
from accel_widget.text.outside import outside
from accel_widget.vendors.intel import HIERARCHY, layout, sysfs
from accel_widget.vendors.intel.source import SEVERAL_DRIVERS, Figures, Gpu, Part, Source, SourceError
from accel_widget.vendors.intel.sysman import Sysman
from accel_widget.vendors.readings import (
    DeviceReading,
    DriverReport,
    Probe,
    is_working,
    may_be_ours,
    metric_failed,
)
from accel_widget.wording import GIB, MIB, listed

# Intel states no idle level. This leaves room for the kernel driver's own buffers and a console.
IDLE_LEVEL = 256 * MIB
_SAMPLE_SECONDS = 0.12

# A runtime, like a monitor, opens every GPU that it sees and keeps a little memory on each.
_LEAST_FOR_COMPUTE = 32 * MIB
# A desktop's programs take less than this each. What takes more is in a job's way, whatever it does.
_LEAST_FOR_GRAPHICS = GIB


class IntelReader:
    def __init__(self) -> None:
        self._source: Source | None = None
        # Why each source before that one lists no GPU.
        self._reasons: list[str] = []

    def read(self, probe: Probe) -> DriverReport:
        functions = sysfs.functions()
        source = self._source = self._source or self._open(functions)
        if source is None:
            return DriverReport("intel", findings=tuple(sysfs.unlisted(functions, False, self._reasons)))
        figures = _figures(source, probe)
        scan = descriptors.scan(sysfs.NODES)
        drm = descriptors.drm_clients(scan.descriptors)
        nodes = {function.address: function.nodes for function in functions}
        by_default = any(sysfs.is_max(gpu.device_id) for gpu in source.gpus)
        shape = layout.layout_of(probe.options, by_default)

        readings: list[DeviceReading] = []
        findings: list[Finding] = []
        for index, (gpu, found) in enumerate(zip(source.gpus, figures, strict=True)):
            extra = layout.extra(gpu.tiles, shape, by_default, source.doubt)
            for tile in range(gpu.tiles) if shape.flat and gpu.tiles > 1 else (None,):
                reading = DeviceReading(_device(index, gpu, tile), integrated=gpu.integrated, extra=extra)
                if found is not None:
                    part = found.whole if tile is None else found.tiles.get(tile, Part())
                    findings += _faults(reading.device.id, found, part)
                    if found.lost is None:
                        users = users_of(gpu, tile, nodes.get(gpu.pci or "", ()), drm, found.processes)
                        # WSL's GPUs have no DRM node, so there the scan proves nothing.
                        reading = _in_use(reading, part, users, scan.complete and gpu.pci in nodes, probe)
                readings.append(reading)

        findings += self._gaps(readings, findings)
        addresses = [gpu.pci for gpu in source.gpus]
        if None not in addresses:
            findings += sysfs.unlisted([f for f in functions if f.address not in addresses], True, ())
        versions = tuple({f"driver {gpu.driver}": None for gpu in source.gpus if gpu.driver})
        return DriverReport("intel", tuple(readings), tuple(findings), versions)

    def _open(self, functions: Sequence[sysfs.Function]) -> Source | None:
        self._reasons = []
        for kind in (Sysman, Sycl):
            try:
                return kind(functions)
            except SourceError as error:
                log.swallowed()
                self._reasons.append(str(error))
        return None

    def _gaps(self, readings: Sequence[DeviceReading], findings: Sequence[Finding]) -> list[Finding]:
        """Why usage is unknown, said once. No driver tells that of an integrated GPU."""
        explained = {finding.device for finding in findings if finding.code == sysfs.METRIC_FAILED}
        devices = [r.device for r in readings if not r.integrated and r.device.state != "unavailable"]
        unknown = [d.id for d in devices if d.memory.used is None and d.id not in explained]
        if unknown and self._reasons:
            return [sysfs.no_metrics(reason=self._reasons[0])]
        return [sysfs.usage_unknown(devices=listed(unknown))] if unknown else []


def _figures(source: Source, probe: Probe) -> list[Figures | None]:
    """None for a GPU that has hung or crashed the probe."""
    indices = range(len(source.gpus))
    sampled = [source.prepare(index) for index in indices if probe.enter(index)]
    probe.enter(None)
    if any(sampled):
        time.sleep(_SAMPLE_SECONDS)
    found = [source.figures(index) if probe.enter(index) else None for index in indices]
    probe.enter(None)
    return found


def _faults(device: str, found: Figures, part: Part) -> Iterator[Finding]:
    if found.lost:
        yield sysfs.lost(device, reason=found.lost)
    if part.health:
        yield sysfs.memory_unhealthy(device, health=part.health)
    if found.failed:
        yield metric_failed(sysfs.METRIC_FAILED, device, found.failed, "xpu-smi discovery")


def _device(index: int, gpu: Gpu, tile: int | None) -> Device:
    card = Device(f"intel:{index}", "intel", index, name=gpu.name, pci=gpu.pci, uuid=gpu.uuid)
    # Ray's name for the type.
    model = "-".join(["Intel-GPU", *gpu.name.split()[-2:]]) if gpu.name else None
    card = replace(card, model=model, state="unavailable", exclusive=False)
    return card if tile is None else replace(card, id=f"{card.id}.{tile}", parent=card.id, uuid=None)


def _in_use(
    reading: DeviceReading, part: Part, users: Sequence[User], sees_all: bool, probe: Probe
) -> DeviceReading:
    used = None if part.total is None or part.free is None else part.total - part.free
    memory = Memory(part.total, used, part.free)
    if reading.integrated:
        memory = Memory(system_memory().total, shared=True)
    if used is not None and used <= IDLE_LEVEL:
        # Where the kernel counts no client's memory, a runtime would seem to hold every GPU that it sees.
        users = [user for user in users if user.memory is not None]
    holders = tuple(probe.holder(user.pid, user.memory) for user in users if user.holds)
    # Display servers and idle runtimes do not make a GPU busy.
    idle = IDLE_LEVEL + sum(user.memory or 0 for user in users if not user.holds)
    state: State = "busy" if holders or (used or 0) > idle else "free"
    seems_idle = sees_all and reading.integrated and not is_working(part.utilization)
    if state == "free" and used is None and not seems_idle:
        state = "unknown"
    device = replace(
        reading.device,
        state=state,
        memory=memory,
        utilization=part.utilization,
        temperature=part.temperature,
        power=part.power,
        power_limit=part.power_limit,
        # Other users' descriptors cannot be read, so no match proves nothing unless the GPU is idle.
        holders=holders if holders or state == "free" else None,
    )
    unexplained = (used or 0) - sum(holder.memory or 0 for holder in holders)
    energy = part.energy if may_be_ours(device.holders, state) else None
    return replace(reading, device=device, baseline=max(min(idle, unexplained), 0), energy=energy)


READER = IntelReader


@dataclass(frozen=True)
class User:
    pid: int
    # None where the kernel does not count each client's memory.
    memory: int | None
    computes: bool

    @property
    def holds(self) -> bool:
        if self.memory is None:
            return self.computes
        return self.memory >= (_LEAST_FOR_COMPUTE if self.computes else _LEAST_FOR_GRAPHICS)


def users_of(
    gpu: Gpu,
    tile: int | None,
    nodes: Collection[str],
    clients: Sequence[DrmClient],
    processes: Mapping[int, tuple[int, bool]],
) -> list[User]:
    """The processes on one tile, or on the whole GPU."""
    by_pid: dict[int, list[DrmClient]] = {}
    for client in clients:
        # A container may have a node under another name than sysfs gives it.
        address = client.fields.get("drm-pdev")
        if address == gpu.pci if address else client.node in nodes:
            by_pid.setdefault(client.pid, []).append(client)
    found = {}
    for pid, own in by_pid.items():
        sizes = [size for client in own if (size := _memory(client, gpu, tile)) is not None]
        # An open card does not tell which of its tiles is in use.
        if sizes or tile is None:
            size = sum(sizes) if sizes else None
            # A desktop has dozens of clients, and their maps are slow to read.
            matters = size is None or _LEAST_FOR_COMPUTE <= size < _LEAST_FOR_GRAPHICS
            computes = any(map(_has_computed, own)) or (matters and _has_compute_driver(pid))
            found[pid] = User(pid, size, computes)
    # Intel's own i915 for the Max series counts memory in sysfs instead: by card, under the host's PIDs.
    if tile is None and not gpu.integrated and not container.in_pid_namespace():
        for pid, (memory, computes) in processes.items():
            known = found.get(pid)
            # A descriptor that was left out above is a forked worker's copy of its parent's.
            inherited = known is None and status_field(pid, "PPid") in by_pid
            if memory and pid != os.getpid() and not inherited and (known is None or known.memory is None):
                found[pid] = User(pid, memory, computes or (known is not None and known.computes))
    return list(found.values())


def _memory(client: DrmClient, gpu: Gpu, tile: int | None) -> int | None:
    # xe says vram0, system and gtt. i915 says local0 and system0.
    place = "[0-9]+" if tile is None else tile
    region = "system0?|gtt" if gpu.integrated else f"(vram|local){place}"
    sizes = [client.size(key) for key in client.fields if re.fullmatch(f"drm-resident-({region})", key)]
    return sum(filter(None, sizes)) if sizes and None not in sizes else None


def _has_computed(client: DrmClient) -> bool:
    counters = (client.fields.get(key, "") for key in ("drm-cycles-ccs", "drm-engine-compute"))
    return any(re.match("[1-9]", counter) for counter in counters)


def _has_compute_driver(pid: int) -> bool:
    """Level Zero's or OpenCL's. Older GPUs have no compute engine, and a new job has not used it yet."""
    maps = system.text(system.path(f"/proc/{pid}/maps")) or ""
    return "/libze_intel_gpu" in maps or "/libigdrcl" in maps


class Sycl:
    """Lists the GPUs through dpctl. It gives names and sizes, and no usage."""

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
            raise SourceError(f"dpctl failed ({outside(str(error)[:200])})") from None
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
