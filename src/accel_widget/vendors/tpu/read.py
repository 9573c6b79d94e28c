"""Joins sysfs, open file descriptors and the figures of a running libtpu. No node is opened."""

from __future__ import annotations

from dataclasses import dataclass, replace

from accel_widget import log
from accel_widget.model import Device, Finding, Memory, State
from accel_widget.system import descriptors, packages, recent
from accel_widget.text.advice import Advice, pip
from accel_widget.text.outside import quoted
from accel_widget.vendors.readings import (
    DeviceReading,
    DriverReport,
    Probe,
    as_error,
    as_info,
    as_warning,
    may_open,
    no_permission,
)
from accel_widget.vendors.tpu import metrics, sysfs
from accel_widget.vendors.tpu.metrics import Usage, share
from accel_widget.wording import GIB, listed

_GRPC = -1
_STATES: dict[bool | None, State] = {True: "busy", False: "free", None: "unknown"}

_no_driver = as_error(
    "tpu.driver-not-loaded",
    "{device} is on the PCI bus, but no driver has taken it.",
    "Recreate the VM with the TPU software version for its chip, {rest}.",
)
_no_node = as_warning(
    "tpu.no-device-node",
    "{device} has no node in /dev.",
    "Give the container its /dev/accelN or /dev/vfio nodes with --device, or request google.com/tpu.",
)
_unhealthy = as_error(
    "tpu.not-operational",
    "{device} reports the status {status}.",
    "Use another chip, or restart the VM; dmesg says why.",
)
_chip_lost = as_error(
    "tpu.device-lost", "{device} has left the PCI bus.", "Look for {address} in dmesg, and restart the VM."
)
_no_grpc = as_warning(
    "tpu.no-grpc",
    "TPU memory and load are unknown: grpcio is not installed.",
    Advice("Install it:", pip("install", "grpcio")),
)
_no_metrics = as_info(
    "tpu.no-metrics",
    "The memory and load of {chips} are unknown: {reason}.",
    "If the holder's TPU_RUNTIME_METRICS_PORTS names another port, set Accel.tpu_metrics_port to that one.",
)
_unreadable_metrics = as_warning(
    "tpu.metrics-unreadable",
    "Some figures from the service on port {port} are missing, malformed or match no set of held chips.",
    "They are shown as unknown. Compare with tpu-info, and check that Accel.tpu_metrics_port is its port.",
)
_OF_THE_HOST = {
    _no_driver.code: "This machine has TPU chips, but no driver has taken them.",
    _no_node.code: "The host has TPU chips, but none has a node in /dev.",
}


@dataclass(frozen=True)
class _ChipState:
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
        states = [_state(index, chip, chip in present, scan, probe) for index, chip in enumerate(chips)]
        probe.enter(None)
        findings = _merged([state.fault for state in states if state.fault], len(chips))
        usage = _measure(states, probe, findings)
        # libtpu may count along the bus or by the nodes that it finds, so a number is sure where both agree.
        reachable = sysfs.by_node(chip for chip in present if chip.has_nodes)
        torch_type = recent.cached("TPU's torch type", lambda: _torch_type(present))
        readings = []
        for state in states:
            index, chip = state.index, state.chip
            extra = {
                "nodes": list(chip.nodes),
                "xla_devices": chip.generation.xla_devices,
                "torch_type": torch_type,
                "reachable": chip in reachable,
                "numbered": reachable[index : index + 1] == [chip] == on_bus[index : index + 1],
            }
            readings.append(DeviceReading(_device(state, usage.get(index, Usage()), probe), extra=extra))
        return DriverReport("tpu", tuple(readings), tuple(findings), self._versions)


def _torch_type(chips: list[sysfs.Chip]) -> str:
    """Read here, since the frames that name the chips may search no metadata."""
    if not packages.module_spec("torch_tpu"):
        return "xla"
    from accel_widget.frameworks import torch_tpu
    from accel_widget.frameworks.torch_build import torch_build

    return torch_tpu.TYPE if torch_tpu.serves(torch_build(), [c.generation.model for c in chips]) else "xla"


def _state(index: int, chip: sysfs.Chip, present: bool, scan: descriptors.Scan, probe: Probe) -> _ChipState:
    id_ = f"tpu:{index}"
    if not present:
        return _ChipState(index, chip, fault=_chip_lost(id_, address=chip.pci))
    if not probe.enter(index):
        return _ChipState(index, chip)
    pids = tuple(scan.holders(*chip.nodes))
    held = True if pids else sysfs.is_taken(chip)
    # Other users' descriptors cannot be read, so as a rule no match proves nothing.
    if held is None and scan.complete:
        held = False
    fault = _fault(id_, chip)
    return _ChipState(index, chip, fault is None, held, pids, fault)


def _fault(device: str, chip: sysfs.Chip) -> Finding | None:
    if not chip.has_nodes:
        vfio = chip.generation.vfio
        rest = "or bind the chip to vfio-pci on the host" if vfio else "which brings the driver"
        return _no_node(device) if chip.has_driver else _no_driver(device, rest=rest)
    if (status := sysfs.status(chip)) and status != "ALIVE":
        return _unhealthy(device, status=quoted(status[:40]))
    closed = [node for node in chip.nodes if not may_open(node)]
    return no_permission("tpu.device-no-permission", device, closed[0]) if closed else None


def _merged(faults: list[Finding], chips: int) -> list[Finding]:
    """A missing driver or node that every chip shares is said once."""
    for code, message in _OF_THE_HOST.items():
        if faults and [fault.code for fault in faults] == [code] * chips:
            return [replace(faults[0], severity="error", device=None, marked_message=message)]
    return faults


def _measure(states: list[_ChipState], probe: Probe, findings: list[Finding]) -> dict[int, Usage]:
    """The service lives in the workload, so without one there is nobody to ask."""
    wanted = [state for state in states if state.held and state.usable]
    if not wanted:
        return {}
    port = int(probe.options["tpu_metrics_port"])
    try:
        if not probe.enter(_GRPC):
            raise metrics.NoService("gRPC hung or crashed")
        if not metrics.load():
            findings.append(_no_grpc())
            return {}
        probe.enter(_GRPC)  # The import has used up some of the time.
        answers = metrics.ask(port, 0.4 * probe.timeout)
    except metrics.NoService as error:
        log.swallowed()
        findings.append(_no_metrics(chips=listed(f"tpu:{state.index}" for state in wanted), reason=error))
        return {}
    finally:
        probe.enter(None)

    servers = {pid for pid in {pid for state in states for pid in state.pids} if metrics.serves(pid, port)}
    served = [state.index for state in states if servers.intersection(state.pids)]
    # One service can gather the figures of a job's processes. But it may be that of a chip that seems unheld.
    everyone = [] if any(s.held is None for s in states) else [s.index for s in states if s.held]
    usage = share(answers, wanted[0].chip.generation, (served, everyone))
    if not usage or any(None in (chip.total, chip.used, chip.load) for chip in usage.values()):
        findings.append(_unreadable_metrics(port=port))
    if usage and (left := [f"tpu:{state.index}" for state in wanted if state.index not in usage]):
        reason = f"the service on port {port} is another process's"
        findings.append(_no_metrics(chips=listed(left), reason=reason))
    return {state.index: usage[state.index] for state in wanted if state.index in usage}


def _device(state: _ChipState, usage: Usage, probe: Probe) -> Device:
    generation = state.chip.generation
    nominal = generation.memory_gib and generation.memory_gib * GIB
    free = None if usage.total is None or usage.used is None else usage.total - usage.used
    # The chip is one process's alone, so all that is used is that process's.
    holders = tuple(probe.holder(pid, usage.used if len(state.pids) == 1 else None) for pid in state.pids)
    return Device(
        f"tpu:{state.index}",
        "tpu",
        state.index,
        name=f"TPU {generation.model}" if generation.model else None,
        model=generation.model,
        pci=state.chip.pci,
        state=_STATES[state.held] if state.usable else "unavailable",
        exclusive=True,
        memory=Memory(usage.total or nominal, usage.used, free),
        utilization=usage.load,
        holders=holders if holders or state.held is False else None,
    )


READER = TpuReader
