"""Joins sysfs, open file descriptors and the figures of a running libtpu. No node is opened."""

from __future__ import annotations

from dataclasses import dataclass

from accel_widget import log
from accel_widget.model import Device, Finding, Memory, State
from accel_widget.system import descriptors, packages
from accel_widget.vendors.findings import (
    may_open,
    no_permission,
)
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe
from accel_widget.vendors.tpu import checks, metrics, sysfs
from accel_widget.vendors.tpu.metrics import Usage, share
from accel_widget.wording import GIB, listed

_GRPC = -1
_STATES: dict[bool | None, State] = {True: "busy", False: "free", None: "unknown"}


@dataclass(frozen=True)
class _Look:
    """One chip, before any figures."""

    index: int
    chip: sysfs.Chip
    usable: bool = False
    held: bool | None = None
    pids: tuple[int, ...] = ()
    fault: Finding | None = None


class TpuReader:
    def __init__(self) -> None:
        # Every chip ever seen, by address, so that the loss of one does not renumber the rest.
        self._known: dict[str, sysfs.Chip] = {}
        libtpu = packages.version("libtpu") or packages.version("libtpu-nightly")
        self._versions = (f"libtpu {libtpu}",) if libtpu else ()

    def read(self, probe: Probe) -> DriverReport:
        present = sysfs.chips()
        self._known |= {chip.pci: chip for chip in present}
        on_bus = [self._known[address] for address in sorted(self._known)]
        chips = sysfs.by_node(on_bus) if all(chip.nodes for chip in on_bus) else on_bus
        scan = descriptors.scan(sysfs.NODES)
        looks = [_look(index, chip, chip in present, scan, probe) for index, chip in enumerate(chips)]
        probe.enter(None)
        findings = checks.merged([look.fault for look in looks if look.fault], len(chips))
        usage = _measure(looks, probe, findings)
        # libtpu may count along the bus or by the nodes that it finds, so a number is sure where both agree.
        reachable = sysfs.by_node(chip for chip in present if chip.has_nodes)
        readings = []
        for look in looks:
            index, chip = look.index, look.chip
            extra = {
                "nodes": list(chip.nodes),
                "xla_devices": chip.generation.xla_devices,
                "reachable": chip in reachable,
                "numbered": reachable[index : index + 1] == [chip] == on_bus[index : index + 1],
            }
            readings.append(DeviceReading(_device(look, usage.get(index, Usage()), probe), extra=extra))
        return DriverReport("tpu", tuple(readings), tuple(findings), self._versions)


def _look(index: int, chip: sysfs.Chip, present: bool, scan: descriptors.Scan, probe: Probe) -> _Look:
    id_ = f"tpu:{index}"
    if not present:
        return _Look(index, chip, fault=checks.chip_lost(id_, address=chip.pci))
    if not probe.enter(index):
        return _Look(index, chip)
    pids = tuple(scan.holders(*chip.nodes))
    held = True if pids else sysfs.is_taken(chip)
    # Other users' descriptors cannot be read, so as a rule no match proves nothing.
    if held is None and scan.complete:
        held = False
    fault = _fault(id_, chip)
    return _Look(index, chip, fault is None, held, pids, fault)


def _fault(device: str, chip: sysfs.Chip) -> Finding | None:
    if not chip.has_nodes:
        vfio = chip.generation.vfio
        rest = "or bind the chip to vfio-pci on the host" if vfio else "which brings the driver"
        return checks.no_node(device) if chip.has_driver else checks.no_driver(device, rest=rest)
    if (status := sysfs.status(chip)) and status != "ALIVE":
        return checks.unhealthy(device, status=status[:40])
    closed = [node for node in chip.nodes if not may_open(node)]
    return no_permission("tpu.device-no-permission", device, closed[0]) if closed else None


def _measure(looks: list[_Look], probe: Probe, findings: list[Finding]) -> dict[int, Usage]:
    """The service lives in the workload, so without one there is nobody to ask."""
    wanted = [look for look in looks if look.held and look.usable]
    if not wanted:
        return {}
    port = int(probe.options["tpu_metrics_port"])
    try:
        if not probe.enter(_GRPC):
            raise metrics.NoService("gRPC hung or crashed")
        if not metrics.load():
            findings.append(checks.no_grpc())
            return {}
        probe.enter(_GRPC)  # The import has used up some of the time.
        answers = metrics.ask(port, 0.4 * probe.timeout)
    except metrics.NoService as error:
        log.swallowed()
        findings.append(checks.no_metrics(chips=listed(f"tpu:{look.index}" for look in wanted), reason=error))
        return {}
    finally:
        probe.enter(None)

    servers = {pid for pid in {pid for look in looks for pid in look.pids} if metrics.serves(pid, port)}
    served = [look.index for look in looks if servers.intersection(look.pids)]
    # One service can gather the figures of a job's processes. But it may be that of a chip that seems unheld.
    everyone = [] if any(look.held is None for look in looks) else [look.index for look in looks if look.held]
    usage = share(answers, wanted[0].chip.generation, (served, everyone))
    if not usage or any(None in (chip.total, chip.used, chip.load) for chip in usage.values()):
        findings.append(checks.unreadable_metrics(port=port))
    if usage and (left := [f"tpu:{look.index}" for look in wanted if look.index not in usage]):
        reason = f"the service on port {port} is another process's"
        findings.append(checks.no_metrics(chips=listed(left), reason=reason))
    return {look.index: usage[look.index] for look in wanted if look.index in usage}


def _device(look: _Look, usage: Usage, probe: Probe) -> Device:
    generation = look.chip.generation
    nominal = generation.memory_gib and generation.memory_gib * GIB
    free = None if usage.total is None or usage.used is None else usage.total - usage.used
    # The chip is one process's alone, so all that is used is that process's.
    holders = tuple(probe.holder(pid, usage.used if len(look.pids) == 1 else None) for pid in look.pids)
    return Device(
        f"tpu:{look.index}",
        "tpu",
        look.index,
        name=f"TPU {generation.model}" if generation.model else None,
        model=generation.model,
        pci=look.chip.pci,
        state=_STATES[look.held] if look.usable else "unavailable",
        exclusive=True,
        memory=Memory(usage.total or nominal, usage.used, free),
        utilization=usage.load,
        holders=holders if holders or look.held is False else None,
    )
