"""Joins sysfs (aws-neuron-driver's neuron_sysfs_metrics.c) and open file descriptors. No node is opened.

neuron-ls is never run: it counts as a user of the devices, and older releases fail when two run at once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from accel_widget import system
from accel_widget.model import Device, Finding, Holder, Memory, State
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors.neuron import NODES, device_folders, device_nodes, devices_on_bus
from accel_widget.vendors.readings import (
    DeviceReading,
    DriverReport,
    Probe,
    as_error,
    as_warning,
    may_open,
    no_permission,
)
from accel_widget.wording import GIB

# sysfs has no capacity. These are from AWS's architecture guide for each chip.
CAPACITIES = {
    "Inferentia": 8 * GIB,
    "Inferentia2": 32 * GIB,
    "Trainium1": 32 * GIB,
    "Trainium2": 96 * GIB,
    "Trainium3": 144 * GIB,
}
# They keep the nodes open, but reserve no core.
_MONITORS = ("neuron-ls", "neuron-top", "neuron-monitor")

_driver_not_loaded = as_error(
    "neuron.driver-not-loaded",
    "This machine has Neuron devices on its PCI bus, but the driver lists none.",
    Advice(
        "Load it in a terminal on the host. If that fails, reinstall aws-neuronx-dkms for the running Linux:",
        terminal("sudo modprobe neuron"),
    ),
)
_no_node = as_error(
    "neuron.no-device-node",
    "The host has Neuron devices, but none has a node in /dev.",
    "Start the container with --device=/dev/neuron0, or request aws.amazon.com/neuron for the pod.",
)
_devices_lost = as_error(
    "neuron.device-lost",
    "The PCI bus has {on_bus} Neuron devices, but the driver lists only {listed}.",
    Advice(
        "Stopping and starting the instance moves it to other hardware. A terminal shows the reason:",
        terminal("sudo dmesg | grep neuron"),
    ),
)
_ecc_errors = as_warning(
    "neuron.ecc-errors",
    "{device} has counted uncorrected memory errors ({count}).",
    "Prefer another device. Stopping and starting the instance moves it to other hardware.",
)
_no_metrics = as_warning(
    "neuron.no-metrics",
    "The memory in use on {device} is unknown: sysfs has no usable counter for it.",
    "Update aws-neuronx-dkms on the host. A container needs to see /sys/devices/virtual/neuron_device.",
)


@dataclass(frozen=True)
class _Chip:
    name: str | None = None
    # Physical cores. The core_count file would say the same, but only to root.
    cores: int | None = None
    used: int | None = None
    uncorrected_errors: int = 0


class NeuronReader:
    def read(self, probe: Probe) -> DriverReport:
        folders = device_folders()
        nodes = device_nodes()
        on_bus = devices_on_bus()
        if not nodes:
            return DriverReport("neuron", findings=(_no_node() if folders else _driver_not_loaded(),))
        findings = [_devices_lost(on_bus=on_bus, listed=len(folders))] if 0 < len(folders) < on_bus else []
        scan = descriptors.scan(NODES)
        readings = []
        for index, node in nodes.items():
            device = Device(f"neuron:{index}", "neuron", index, state="unavailable", exclusive=True)
            chip = _Chip()
            if probe.enter(index):
                chip = _read_chip(folders[index]) if index in folders else chip
                probe.enter(None)
                device = _measured(device, chip, str(node), scan, probe, findings)
            readings.append(DeviceReading(device, extra={"nodes": [str(node)], "cores": chip.cores}))
        version = system.text(system.path("/sys/module/neuron/version"))
        versions = (f"driver {version}",) if version else ()
        return DriverReport("neuron", tuple(readings), tuple(findings), versions)


def _read_chip(folder: Path) -> _Chip:
    cores = system.entries(folder, r"neuron_core[0-9]+")
    # `total` is what is in use now. `present` is only the size of the last allocation or release.
    amounts = [system.number(core / "stats/memory_usage/device_mem/total") for core in cores]
    known = [amount for amount in amounts if amount is not None and 0 <= amount < 2**50]
    # These two ask the device's firmware, which can hang.
    errors = (system.number(folder / f"stats/hardware/{kind}_ecc_uncorrected") for kind in ("mem", "sram"))
    return _Chip(
        name=system.text(folder / "info/architecture/device_name") or None,
        cores=len(cores) or None,
        used=sum(known) if cores and len(known) == len(cores) else None,
        uncorrected_errors=sum(count or 0 for count in errors),
    )


def _measured(
    device: Device, chip: _Chip, node: str, scan: descriptors.Scan, probe: Probe, findings: list[Finding]
) -> Device:
    total, used = CAPACITIES.get(chip.name or ""), chip.used
    if total is not None and used is not None and used > total:
        used = None
    if used is None:
        findings.append(_no_metrics(device.id))
    if chip.uncorrected_errors:
        findings.append(_ecc_errors(device.id, count=chip.uncorrected_errors))
    described = (probe.holder(pid, None) for pid in scan.holders(node))
    state, holders = occupancy(used, [h for h in described if h.name not in _MONITORS], scan.complete)
    if not may_open(node):
        findings.append(no_permission("neuron.device-no-permission", device.id, node))
        state = "unavailable"
    memory = Memory(total, used, None if total is None or used is None else total - used)
    return replace(device, name=chip.name, model=chip.name, state=state, memory=memory, holders=holders)


def occupancy(
    used: int | None, seen: list[Holder], complete: bool
) -> tuple[State, tuple[Holder, ...] | None]:
    """An idle device has no memory in use, so the counters also reveal the holders that we cannot see."""
    if len(seen) == 1 and complete:
        return "busy", (replace(seen[0], memory=used),)
    if seen:
        # Each core can have another process, and the counters do not say whose they are.
        return "busy", tuple(seen)
    if used == 0:
        return "free", ()
    return ("unknown" if used is None else "busy"), (() if complete else None)


READER = NeuronReader
