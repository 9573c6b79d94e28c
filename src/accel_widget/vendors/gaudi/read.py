"""Joins sysfs, the figures of HLML or hl-smi, and open file descriptors. No compute node is opened."""

from __future__ import annotations

import importlib
import os
import re
from dataclasses import dataclass, replace

from accel_widget import log, system
from accel_widget.model import Device, Finding, State
from accel_widget.system import container, descriptors, pci_bus, recent, tools
from accel_widget.text.outside import outside, quoted
from accel_widget.vendors.gaudi import NODES, PCI_ID, card_folders, cards_on_bus, checks, hlsmi
from accel_widget.vendors.readings import (
    DeviceReading,
    DriverReport,
    Probe,
    may_be_ours,
    may_open,
    no_card,
    no_permission,
    without_driver,
)
from accel_widget.wording import MIB

# What hl-smi shows as used on a card that nobody holds.
IDLE_LEVELS = {"gaudi": 512 * MIB, "gaudi2": 768 * MIB, "gaudi3": 672 * MIB}
_HLML = -1
_MODELS_BY_BOARD = {"HL-20": "gaudi", "HL-22": "gaudi2", "HL-32": "gaudi3", "HL-33": "gaudi3"}


@dataclass(frozen=True)
class _SysfsCard:
    """As the habanalabs kernel driver shows it: identity and health, but no figures."""

    minor: int
    node: str
    pci: str | None
    module_id: int | None
    device_type: str | None
    status: str | None
    driver: str | None


class GaudiReader:
    def __init__(self) -> None:
        self._hlml_started = False
        # The index that the tool last gave each card, by its node.
        self._indices: dict[str, int] = {}

    def read(self, probe: Probe) -> DriverReport:
        cards = _cards()
        findings: list[Finding] = []
        reasons: list[str] = []
        measured = self._measure(probe, findings, reasons)
        pairs = _join(measured or [], cards, self._indices)
        self._indices = {card.node: device.index for device, card in pairs if card}
        if not pairs:
            return DriverReport("gaudi", findings=(checks.no_nodes() if cards else _why_no_card(reasons),))
        if measured is None:
            findings.append(checks.no_metrics(reasons="; ".join(reasons)))
        listed = {card.pci for card in cards} | {device.pci for device, _ in pairs}
        for address in without_driver(recent.cached(PCI_ID, cards_on_bus), listed):
            findings.append(checks.unbound(address=address))
        scan = descriptors.scan(NODES)
        readings = tuple(_reading(device, card, scan, probe, findings) for device, card in pairs)
        if not reasons:  # HLML has answered.
            readings = tuple(_with_energy(reading, probe) for reading in readings)
        versions = tuple({f"driver {card.driver}": None for card in cards if card.driver})
        return DriverReport("gaudi", readings, tuple(findings), versions)

    def _measure(self, probe: Probe, findings: list[Finding], reasons: list[str]) -> list[Device] | None:
        try:
            from accel_widget.vendors.gaudi import hlml

            if probe.enter(_HLML):
                if not self._hlml_started:
                    hlml.start()
                    self._hlml_started = True
                return hlml.read(probe, findings)
            reasons.append("HLML hung or crashed")
        except ImportError:
            log.swallowed()
            importlib.invalidate_caches()  # The next pass finds it, if it is installed meanwhile.
            reasons.append("habana-pyhlml is not installed")
        except Exception as error:  # pyhlml raises AttributeError as well as its own errors.
            log.swallowed()
            reasons.append(f"HLML failed ({outside(error)})")
        probe.enter(None)
        try:
            return hlsmi.read(0.8 * probe.timeout)
        except tools.ToolError as error:
            log.swallowed()
            reasons.append(str(error))
            return None


def _cards() -> list[_SysfsCard]:
    found = [
        _SysfsCard(
            minor=int(re.findall(r"\d+", node)[-1]),
            node=node,
            pci=pci_bus.address(system.text(folder / "pci_addr")),
            module_id=system.number(folder / "module_id"),
            device_type=system.text(folder / "device_type"),
            status=system.text(folder / "status"),
            driver=system.text(folder / "driver_ver"),
        )
        for node, folder in card_folders().items()
    ]
    return sorted(found, key=lambda card: card.minor)


def _why_no_card(reasons: list[str]) -> Finding:
    """There provably is none where the bus has none, or a sandbox has no node for one."""
    has_sign = cards_on_bus() or system.entries(system.path("/dev/accel"))
    if (pci_bus.exists() or container.in_sandbox()) and not has_sign:
        return no_card("gaudi.no-card", "Gaudi")
    return checks.driver_not_loaded(reasons="; ".join(["sysfs has none", *reasons]))


def _join(
    measured: list[Device], cards: list[_SysfsCard], indices: dict[str, int]
) -> list[tuple[Device, _SysfsCard | None]]:
    """Pair the tool's devices with sysfs. A container's sysfs also lists the cards that it was not given."""
    paired = {device.index: next((c for c in cards if _same(device, c)), None) for device in measured}
    left = [card for card in cards if card not in paired.values() and os.path.exists(card.node)]
    # Devices that would not say who they are get the cards that the others leave.
    silent = [device.index for device in measured if device.pci is None and device.module_id is None]
    if len(silent) == len(left):
        paired |= dict(zip(silent, left, strict=True))
        left = []
    devices = {device.index: device for device in measured}
    for card in left:
        index = indices.get(card.node, card.minor)
        if index in paired and (index not in silent or paired[index]):
            index = max(paired) + 1
        paired[index] = card
        devices.setdefault(index, Device(f"gaudi:{index}", "gaudi", index))
    return [(devices[index], paired[index]) for index in sorted(paired)]


def _same(device: Device, card: _SysfsCard) -> bool:
    if device.pci and card.pci:
        return device.pci == card.pci
    return device.module_id is not None and device.module_id == card.module_id


def _model(device_type: str | None, name: str | None) -> str | None:
    if match := re.match(r"GAUDI\d?", (device_type or "").upper()):
        return match[0].lower()
    return _MODELS_BY_BOARD.get((name or "")[:5])


def _reading(
    device: Device, card: _SysfsCard | None, scan: descriptors.Scan, probe: Probe, findings: list[Finding]
) -> DeviceReading:
    model = _model(card.device_type if card else None, device.name)
    idle = IDLE_LEVELS.get(model or "")
    used = device.memory.used
    above_idle = None if idle is None or used is None else max(used - idle, 0)
    pids = scan.holders(card.node) if card else []
    state: State = "free"
    if pids or (above_idle or 0) >= MIB:
        state = "busy"
    elif above_idle is None:
        state = "unknown"
    # The card is one process's alone, so all that is above the idle level is that process's.
    found = tuple(probe.holder(pid, above_idle if len(pids) == 1 else None) for pid in pids)
    fault = _fault(device.id, card) if card else None
    if fault:
        findings.append(fault)
    device = replace(
        device,
        model=model,
        exclusive=True,
        state="unavailable" if fault or device.state == "unavailable" else state,
        # Other users' descriptors cannot be read, so no match proves nothing unless the card is idle.
        holders=found if found or state == "free" else None,
    )
    if card:
        device = replace(
            device,
            name=device.name or card.device_type,
            pci=device.pci or card.pci,
            module_id=device.module_id if card.module_id is None else card.module_id,
        )
    recovering = fault is not None and fault.code == checks.in_reset.code
    extra = {"nodes": [card.node] if card else []}
    return DeviceReading(device, min(idle or 0, used or 0), recovering=recovering, extra=extra)


def _with_energy(reading: DeviceReading, probe: Probe) -> DeviceReading:
    from accel_widget.vendors.gaudi import hlml

    device = reading.device
    # A card that only sysfs lists has no power, and its index is not HLML's.
    if device.power is None or not may_be_ours(device.holders, device.state) or not probe.enter(device.index):
        return reading
    energy = hlml.energy(device.index)
    probe.enter(None)
    return replace(reading, energy=energy)


def _fault(device: str, card: _SysfsCard) -> Finding | None:
    if card.status and card.status.lower() != "operational":
        is_passing = card.status.lower().startswith("in ")
        return (checks.in_reset if is_passing else checks.not_operational)(device, status=quoted(card.status))
    if not os.path.exists(card.node):
        return checks.no_node(device)
    if not may_open(card.node):
        return no_permission("gaudi.device-no-permission", device, card.node)
    return None


READER = GaudiReader
