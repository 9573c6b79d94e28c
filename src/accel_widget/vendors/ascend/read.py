"""Joins npu-smi's two tables and the device nodes into one device for each chip."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from accel_widget import log, system
from accel_widget.model import Device, Finding, Holder, Severity, State
from accel_widget.system import container, processes, tools
from accel_widget.text.advice import Advice, setting, terminal
from accel_widget.text.outside import quoted
from accel_widget.vendors.ascend import NODES, chip_nodes, chips_on_bus, find_npu_smi, npusmi
from accel_widget.vendors.ascend.npusmi import Chip, ChipIds, Key, Process
from accel_widget.vendors.readings import (
    SMALLEST_JOB,
    DeviceReading,
    DriverReport,
    Probe,
    as_error,
    as_warning,
    may_open,
    no_card,
)
from accel_widget.wording import MIB

_MANAGER = "/dev/davinci_manager"
# By the number in their names.
_Nodes = Mapping[int, Path]

# The most that the driver is taken to keep for itself, by model. It varies by chip and release, so each
# is a round figure above what published tables show beyond their processes: up to 3419 MiB on the 910B
# and A3, 5363 on the 950, 1789 on the 310P, and 1 on the first 910, one of which is a bare "910B".
_IDLE_LEVELS = (
    (r"910B\d.*|910C|910|910_\d+", 3584 * MIB),
    (r"950.*", 5632 * MIB),
    (r"310P.*", 2048 * MIB),
    (r"910(Pro|Premium)?[AB]", 128 * MIB),
)

# The health of a chip that does not exist or has not started.
_ABSENT = "UNKNOWN"

_driver_not_loaded = as_error(
    "ascend.driver-not-loaded",
    "This machine shows signs of Ascend, but no driver serves a chip: {reason}.",
    Advice(
        "Install the Ascend driver on the host, again after a kernel update, and check it in a terminal:",
        terminal("npu-smi info"),
    ),
)
_refused = as_error(
    "ascend.driver-refused",
    "The Ascend driver turned npu-smi away, usually because another container has the chips: {reason}.",
    Advice(
        "Stop that container, or start this one with other chips. Then check in a terminal:",
        terminal("npu-smi info"),
    ),
)
_unknown_ids = as_warning(
    "ascend.unknown-ids",
    "The Ascend chips' logical ids are a guess, so they cannot be pinned: {reason}.",
    Advice(
        "Compare what these print in a terminal:", terminal("npu-smi info -m"), terminal("ls /dev/davinci*")
    ),
)
_chips_lost = as_warning(
    "ascend.device-lost",
    "/dev has nodes for {nodes} Ascend chips, but npu-smi lists only {listed}.",
    "Check whether another container has the rest. If none has, the host's kernel log may say what failed.",
)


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
            findings.append(_unreadable(f"npu-smi printed {quoted(table.unread[0][:200])}", listed=True))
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
            findings.append(_unknown_ids(reason=doubt))
        if len(nodes) > len(keys):
            findings.append(_chips_lost(nodes=len(nodes), listed=len(keys)))
        in_order = list(nodes.values())
        for position, key in enumerate(keys):
            index = position if ranked else places[key].logical
            chip = chips.get(key, Chip(places[key].name, health=_ABSENT))
            device = _device(index, chip, probe)
            node = in_order[position] if ranked else nodes.get(places[key].physical)
            fault = _manager_fault(nodes) or _node_fault(device.id, node)
            health = _health_findings(device.id, key, chip.health)
            findings += filter(None, (fault, health))
            if fault or (health and health.severity == "error"):
                device = replace(device, state="unavailable")
            identity = chip.pci and f"{chip.pci} chip {key[1]}"  # The two chips of a Duo share a bus id.
            yield DeviceReading(device, idle_level(chip), extra={"doubt": doubt, "identity": identity})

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
    state = state_of(chip, in_container=container.in_pid_namespace())
    holders = _holders_of(chip, probe)
    return replace(device, model=model_of(chip.name), state=state, exclusive=False, holders=holders)


def _failure(reason: str, nodes: _Nodes, listed: bool, answered: bool = False) -> Finding:
    """The cause of a failed npu-smi, whose own codes say little."""
    bound = any(os.path.lexists(function / "driver") for function in chips_on_bus())
    if not (nodes or bound or os.path.exists(system.path(_MANAGER))):
        # Only in a sandbox: a board that has its chip built in shows none on the bus either.
        if container.in_sandbox():
            return no_card("ascend.no-card", "Ascend")
        return _driver_not_loaded(reason=reason)
    if fault := _manager_fault(nodes):
        return fault
    if not any(map(may_open, nodes.values())):
        return _no_permission(None, str(next(iter(nodes.values()))))
    if "ret is -8020" in reason or "ret is -8005" in reason:
        return _refused(reason=reason)
    return (_unreadable if answered else _tool_failed)(reason, listed=listed)


def _manager_fault(nodes: _Nodes) -> Finding | None:
    manager = system.path(_MANAGER)
    if not nodes or not os.path.exists(manager):
        return _no_node(None, _MANAGER if nodes else "/dev/davinciN")
    return None if may_open(manager) else _no_permission(None, str(manager))


def _node_fault(device: str, node: Path | None) -> Finding | None:
    if node is None:
        return _no_node(device, "/dev/davinciN")
    return None if may_open(node) else _no_permission(device, str(node))


READER = AscendReader


def model_of(name: str | None) -> str | None:
    return (name or "").removeprefix("Ascend").strip() or None


def _usual_idle_level(chip: Chip) -> int | None:
    return next(
        (level for names, level in _IDLE_LEVELS if re.fullmatch(names, model_of(chip.name) or "")), None
    )


def state_of(chip: Chip, *, in_container: bool = False) -> State:
    """A container is not shown other containers' processes, so an empty list alone proves nothing."""
    if chip.processes or chip.utilization:
        return "busy"
    level = _usual_idle_level(chip)
    if level is None or chip.memory.used is None or chip.memory.shared:
        return "unknown"
    if chip.memory.used > level:
        return "busy"
    # The driver's share varies by more than a small job takes.
    may_hide_a_job = in_container and chip.memory.used >= SMALLEST_JOB
    return "unknown" if chip.processes is None or may_hide_a_job else "free"


def idle_level(chip: Chip) -> int:
    rest = (chip.memory.used or 0) - sum(process.memory or 0 for process in chip.processes or ())
    return max(min(rest, _usual_idle_level(chip) or 0), 0)


def _holders_of(chip: Chip, probe: Probe) -> tuple[Holder, ...] | None:
    return None if chip.processes is None else tuple(_holder(process, probe) for process in chip.processes)


def _holder(process: Process, probe: Probe) -> Holder:
    if not container.in_pid_namespace():
        holder = probe.holder(process.pid, process.memory)
        return replace(holder, name=holder.name or process.name)
    pid = process.inner_pid or process.pid
    if _uses_driver(pid):
        holder = probe.holder(pid, process.memory)
        # npu-smi cuts a name short and drops its punctuation.
        if _letters(holder.name).startswith(_letters(process.name)):
            return holder
    # Not even npu-smi's name is kept: it may have looked the host's PID up in this container.
    return Holder(process.pid, memory=process.memory)


def _letters(name: str | None) -> str:
    return re.sub(r"[\W_]", "", name or "")


def _uses_driver(pid: int) -> bool:
    return processes.is_other_process(pid) and any(
        re.search(f"{NODES}$", target) for target in processes.open_files(pid)
    )


def _no_node(device: str | None, node: str) -> Finding:
    return Finding(
        "ascend.no-device-node",
        "warning" if device else "error",
        f"{device or 'The Ascend driver'} cannot be reached, because {node} is missing.",
        "Start the container with --device for each chip's /dev/davinciN, and for /dev/davinci_manager, "
        "/dev/devmm_svm and /dev/hisi_hdc.",
        device=device,
    )


def _no_permission(device: str | None, node: str) -> Finding:
    return Finding(
        "ascend.device-no-permission",
        "warning" if device else "error",
        f"This user may not open {node}.",
        "Ask an administrator to add you to the node's group, usually HwHiAiUser, then log in again.",
        device=device,
    )


def _tool_failed(reason: str, *, listed: bool) -> Finding:
    return Finding(
        "ascend.tool-failed",
        "warning" if listed else "error",
        f"{'Ascend figures are unknown' if listed else 'The Ascend chips cannot be listed'}: {reason}.",
        Advice(
            "Check that npu-smi works. A container needs it and /usr/local/Ascend/driver mounted. If it "
            "is only slow, allow more time:",
            setting("timeout", 30),
        ),
    )


def _unreadable(reason: str, *, listed: bool) -> Finding:
    return Finding(
        "ascend.unreadable-output",
        "warning" if listed else "error",
        f"{'Some Ascend figures are unknown' if listed else 'The Ascend chips cannot be listed'}: {reason}.",
        Advice(
            "If this shows the chips in a terminal, report its output with this message:",
            terminal("npu-smi info"),
        ),
    )


def _health_findings(device: str, key: tuple[int, int], status: str | None) -> Finding | None:
    """An error for a chip that cannot be used. One with a Warning or an Alarm still takes work."""
    if status is None or status.upper() == "OK":
        return None
    fix = Advice(
        "Prefer another chip. A terminal shows the cause:",
        terminal(f"npu-smi info -t health -i {key[0]} -c {key[1]}"),
    )
    if status.upper() == _ABSENT:
        message = f"The driver cannot reach {device}."
        return Finding("ascend.device-lost", "error", message, fix, device=device)
    severity: Severity = "error" if status.lower() == "critical" else "warning"
    return Finding(
        "ascend.unhealthy", severity, f"{device} reports the health {quoted(status)}.", fix, device=device
    )
