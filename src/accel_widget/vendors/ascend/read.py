"""Joins npu-smi's two tables and the device nodes into one device for each chip."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from accel_widget import log, system
from accel_widget.model import Device, Finding
from accel_widget.system import container, tools
from accel_widget.vendors.ascend import checks, chip_nodes, chips_on_bus, find_npu_smi, npusmi, occupancy
from accel_widget.vendors.ascend.npusmi import Chip, ChipIds, Key
from accel_widget.vendors.findings import may_open, no_card
from accel_widget.vendors.readings import DeviceReading, DriverReport, Probe

_MANAGER = "/dev/davinci_manager"
# By the number in their names.
_Nodes = Mapping[int, Path]


class AscendReader:
    def __init__(self) -> None:
        self._places: dict[Key, ChipIds] = {}
        # The chips and nodes that were there when `_places` was read.
        self._mapped: tuple[set[Key], set[int]] | None = None
        self._last: tuple[DeviceReading, ...] = ()

    def read(self, probe: Probe) -> DriverReport:
        nodes = chip_nodes()
        try:
            output = _ask(probe)
        except tools.ToolError as error:
            log.swallowed()
            return self._without_figures(_failure(str(error), nodes, bool(self._last)))
        findings = []
        try:
            table = npusmi.parse_info(output)
        except tools.ToolError as error:
            log.swallowed()
            # The ids come from another table, so pins can outlive a change in this one.
            self._map(probe, set(), nodes)
            findings.append(_failure(str(error), nodes, bool(self._places or self._last), answered=True))
            if not self._places:
                return self._without_figures(findings[0])
            table = npusmi.Table({key: Chip(place.name) for key, place in self._places.items()})
            doubt = None
        else:
            doubt = self._map(probe, set(table.chips), nodes)
        if table.unread:
            findings.append(checks.unreadable(f"npu-smi printed {table.unread[0][:200]!r}", listed=True))
        self._last = tuple(self._readings(table.chips, nodes, doubt, probe, findings))
        versions = (f"npu-smi {table.version}",) if table.version else ()
        return DriverReport("ascend", self._last, tuple(dict.fromkeys(findings)), versions)

    def _map(self, probe: Probe, keys: set[Key], nodes: _Nodes) -> str | None:
        """Keep the logical ids current. Returns why there are none."""
        if self._mapped != (keys, set(nodes)):
            self._places, self._mapped = {}, None
            try:
                places = npusmi.parse_map(_ask(probe, "-m"))
            except tools.ToolError as error:
                log.swallowed()
                return str(error)
            if not keys <= set(places):
                return "npu-smi's table of ids leaves out a chip"
            self._places, self._mapped = places, (keys, set(nodes))
        return None

    def _readings(
        self,
        chips: Mapping[Key, Chip],
        nodes: _Nodes,
        doubt: str | None,
        probe: Probe,
        findings: list[Finding],
    ) -> Iterator[DeviceReading]:
        places = self._places or {key: ChipIds(n, key[0], "") for n, key in enumerate(chips)}
        keys = sorted(places, key=lambda key: places[key].logical)
        # The runtime counts the chips that it is given from 0, whatever their ids on the host. With
        # a node for each chip and no other, that count is the position in this order.
        ranked = len(nodes) == len(keys)
        unbroken = places[keys[-1]].logical == len(keys) - 1
        if ranked and len(keys) == 1:
            doubt = None
        elif not ranked and (len(nodes) < len(keys) or not unbroken):
            doubt = doubt or f"npu-smi lists {len(keys)} chips, but /dev has nodes for {len(nodes)}"
        if doubt and nodes:
            findings.append(checks.unknown_ids(reason=doubt))
        if len(nodes) > len(keys):
            findings.append(checks.chips_lost(nodes=len(nodes), listed=len(keys)))
        in_order = list(nodes.values())
        for position, key in enumerate(keys):
            index = position if ranked else places[key].logical
            chip = chips.get(key, Chip(places[key].name, health=checks.ABSENT))
            device = _device(index, chip, probe)
            node = in_order[position] if ranked else nodes.get(places[key].physical)
            fault = _manager_fault(nodes) or _node_fault(device.id, node)
            health = checks.health(device.id, key, chip.health)
            findings += filter(None, (fault, health))
            if fault or (health and health.severity == "error"):
                device = replace(device, state="unavailable")
            identity = chip.pci and f"{chip.pci} chip {key[1]}"  # The two chips of a Duo share a bus id.
            yield DeviceReading(
                device, occupancy.baseline(chip), extra={"doubt": doubt, "identity": identity}
            )

    def _without_figures(self, finding: Finding) -> DriverReport:
        """The chips that were last seen are still there to be pinned, but nothing else is known."""
        readings = []
        for reading in self._last:
            old = reading.device
            device = Device(old.id, old.vendor, old.index, name=old.name, model=old.model, pci=old.pci)
            if old.state == "unavailable" or finding.severity == "error":
                device = replace(device, state="unavailable")
            readings.append(DeviceReading(device, extra=reading.extra))
        return DriverReport("ascend", tuple(readings), (finding,))


def _ask(probe: Probe, *options: str) -> str:
    if (tool := find_npu_smi()) is None:
        raise tools.ToolError("npu-smi was not found")
    probe.enter(None)  # Each command gets a deadline of its own.
    return tools.run(tool, "info", *options, timeout=0.8 * probe.timeout)


def _device(index: int, chip: Chip, probe: Probe) -> Device:
    device = chip.as_device(f"ascend:{index}", index)
    state = occupancy.state(chip, in_container=container.in_pid_namespace())
    holders = occupancy.holders(chip, probe)
    return replace(device, model=occupancy.model(chip.name), state=state, exclusive=False, holders=holders)


def _failure(reason: str, nodes: _Nodes, listed: bool, answered: bool = False) -> Finding:
    """The cause of a failed npu-smi, whose own codes say little."""
    bound = any(os.path.lexists(function / "driver") for function in chips_on_bus())
    if not (nodes or bound or os.path.exists(system.path(_MANAGER))):
        # Only in a sandbox: a board that has its chip built in shows none on the bus either.
        if container.in_sandbox():
            return no_card("ascend.no-card", "Ascend")
        return checks.driver_not_loaded(reason=reason)
    if fault := _manager_fault(nodes):
        return fault
    if not any(map(may_open, nodes.values())):
        return checks.no_permission(None, str(next(iter(nodes.values()))))
    if "ret is -8020" in reason or "ret is -8005" in reason:
        return checks.refused(reason=reason)
    return (checks.unreadable if answered else checks.tool_failed)(reason, listed=listed)


def _manager_fault(nodes: _Nodes) -> Finding | None:
    manager = system.path(_MANAGER)
    if not nodes or not os.path.exists(manager):
        return checks.no_node(None, _MANAGER if nodes else "/dev/davinciN")
    return None if may_open(manager) else checks.no_permission(None, str(manager))


def _node_fault(device: str, node: Path | None) -> Finding | None:
    if node is None:
        return checks.no_node(device, "/dev/davinciN")
    return None if may_open(node) else checks.no_permission(device, str(node))


READER = AscendReader
