"""Joins the figures of Sysman or dpctl with sysfs and with the DRM clients."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accel_widget import log
from accel_widget.model import Device, Finding, Memory, State
from accel_widget.system import descriptors
from accel_widget.system.host import system_memory
from accel_widget.vendors.findings import metric_failed
from accel_widget.vendors.intel import checks, clients, layout, sysfs
from accel_widget.vendors.intel.source import Figures, Gpu, Part, Source, SourceError
from accel_widget.vendors.intel.sycl import Sycl
from accel_widget.vendors.intel.sysman import Sysman
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe, is_working, may_be_ours
from accel_widget.wording import MIB, listed

# Intel states no idle level. This leaves room for the kernel driver's own buffers and a console.
IDLE_LEVEL = 256 * MIB
_SAMPLE_SECONDS = 0.12


class IntelReader:
    def __init__(self) -> None:
        self._source: Source | None = None
        # Why each source before that one lists no GPU.
        self._reasons: list[str] = []

    def read(self, probe: Probe) -> DriverReport:
        functions = sysfs.functions()
        source = self._source = self._source or self._open(functions)
        if source is None:
            return DriverReport("intel", findings=tuple(checks.unlisted(functions, False, self._reasons)))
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
                        users = clients.users(gpu, tile, nodes.get(gpu.pci or "", ()), drm, found.processes)
                        # WSL's GPUs have no DRM node, so there the scan proves nothing.
                        reading = _in_use(reading, part, users, scan.complete and gpu.pci in nodes, probe)
                readings.append(reading)

        findings += self._gaps(readings, findings)
        addresses = [gpu.pci for gpu in source.gpus]
        if None not in addresses:
            findings += checks.unlisted([f for f in functions if f.address not in addresses], True, ())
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
        explained = {finding.device for finding in findings if finding.code == checks.METRIC_FAILED}
        devices = [r.device for r in readings if not r.integrated and r.device.state != "unavailable"]
        unknown = [d.id for d in devices if d.memory.used is None and d.id not in explained]
        if unknown and self._reasons:
            return [checks.no_metrics(reason=self._reasons[0])]
        return [checks.usage_unknown(devices=listed(unknown))] if unknown else []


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
        yield checks.lost(device, reason=found.lost)
    if part.health:
        yield checks.memory_unhealthy(device, health=part.health)
    if found.failed:
        yield metric_failed(checks.METRIC_FAILED, device, found.failed, "xpu-smi discovery")


def _device(index: int, gpu: Gpu, tile: int | None) -> Device:
    card = Device(f"intel:{index}", "intel", index, name=gpu.name, pci=gpu.pci, uuid=gpu.uuid)
    # Ray's name for the type.
    model = "-".join(["Intel-GPU", *gpu.name.split()[-2:]]) if gpu.name else None
    card = replace(card, model=model, state="unavailable", exclusive=False)
    return card if tile is None else replace(card, id=f"{card.id}.{tile}", parent=card.id, uuid=None)


def _in_use(
    reading: DeviceReading, part: Part, users: Sequence[clients.User], sees_all: bool, probe: Probe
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
