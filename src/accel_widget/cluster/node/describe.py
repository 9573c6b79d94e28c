"""Puts a node's reports and its engine's placement together, into what the kernel is sent."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from accel_widget.cluster.node.placement import Placement, Worker, named_by_work
from accel_widget.cluster.reading import ASSIGNED_IDLE, UNASSIGNED_USE, DeviceUse, NodeReading
from accel_widget.gauge import gauge_parts
from accel_widget.model import Device, Finding, Snapshot
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors.readings import DeviceReading
from accel_widget.wording import count_devices, holder_title


def describe_node(probes: ProbeResults, placement: Placement, mismatches: Mismatches) -> NodeReading:
    """No worker's mask is looked at for findings, since an engine blanks that of one with no device."""
    readings = [
        replace(reading, device=_placed(reading.device, placement))
        for report in probes.reports
        for reading in report.readings
    ]
    found, reserved = mismatches.find(readings, placement, probes.time)
    hardware = [_for_a_node(finding) for report in probes.reports for finding in report.findings]
    devices = tuple(reading.device for reading in readings)
    findings = (*hardware, *found, *placement.findings)
    identities = _identities(readings)
    return NodeReading(
        Snapshot(probes.host.name, probes.time, False, probes.host.memory, devices, findings),
        {r.device.id: _use(r, identities[r.device.id], placement, probes.time) for r in readings},
        tuple(version for report in probes.reports for version in report.versions),
        reserved,
    )


def _placed(device: Device, placement: Placement) -> Device:
    holders = device.holders and tuple(named_by_work(h, placement.workers) for h in device.holders)
    return replace(device, allocated=placement.allocated.get(device.id), holders=holders)


def _identities(readings: Sequence[DeviceReading]) -> dict[str, str]:
    """By device id. A container numbers its devices from 0, so the id is the last resort."""
    found = {}
    for reading in readings:
        device = reading.device
        usual = f"{device.uuid or device.pci or device.id} {device.id.partition('.')[2]}"
        found[device.id] = reading.extra.get("identity") or usual
    counts = Counter(found.values())
    return {
        id_: identity if counts[identity] == 1 else f"{identity} {id_}" for id_, identity in found.items()
    }


def _use(reading: DeviceReading, identity: str, placement: Placement, now: float) -> DeviceUse:
    device = reading.device
    workers = placement.assigned.get(device.id)
    names = None if workers is None else tuple(dict.fromkeys(worker.name for worker in workers))
    is_unused = device.state == "free" and device.holders == ()
    shares = () if reading.split or is_unused else gauge_parts(reading, None, now)
    return DeviceUse(names, shares, reading.split, identity)


def _for_a_node(finding: Finding) -> Finding:
    """A package must be installed on the node, and not beside the notebook."""
    actions = [
        terminal(shlex.join(["pip", *action.words])) if action.kind == "pip" else action
        for action in finding.advice.actions
    ]
    return replace(finding, advice=Advice(finding.advice.sentence, *actions))


# Seconds. A device with no load for less than this may only be between two batches.
QUIET = 30.0
_MOST_NAMED = 3


class Mismatches:
    """It remembers each device's load from one request to the next."""

    def __init__(self) -> None:
        # By device id.
        self._first_seen: dict[str, float] = {}
        self._last_worked: dict[str, float] = {}
        self._reserved_before: float = math.inf

    def find(
        self, readings: Sequence[DeviceReading], placement: Placement, now: float
    ) -> tuple[list[Finding], int]:
        """The findings, and how many free devices the engine has set aside without saying which."""
        findings = []
        for reading in readings:
            device = reading.device
            self._first_seen.setdefault(device.id, now)
            # Unknown load may be any.
            if device.state != "free" and device.utilization != 0:
                self._last_worked[device.id] = now
            workers = placement.assigned.get(device.id)
            if workers is None or reading.split or placement.allocated.get(device.id) is False:
                continue
            if workers and (evidence := self._why_idle(device, workers, now)):
                findings.append(_assigned_but_idle(device, workers, evidence, placement.engine))
            elif not workers and device.state == "busy" and not reading.integrated:
                findings.append(_not_assigned(device, placement.engine))
        unexplained = _reserved_and_free([reading.device for reading in readings], placement)
        # The engine's count is a moment older than its list of workers, so once is not enough.
        reserved, self._reserved_before = int(min(unexplained, self._reserved_before)), unexplained
        return findings + ([_reserved_but_idle(reserved, placement.engine)] if reserved else []), reserved

    def _why_idle(self, device: Device, workers: Sequence[Worker], now: float) -> str | None:
        if now - self._last_worked.get(device.id, -math.inf) < QUIET:
            return None
        if device.state == "free":
            return "no process is using it"
        if device.state != "busy":
            return None
        if now - self._first_seen[device.id] >= QUIET:
            return f"it has had no load for at least {QUIET:.0f} s"
        is_at_rest = all(worker.is_running is False for worker in workers)
        return "it has no load, and no task is running" if is_at_rest else None


def _reserved_and_free(devices: Sequence[Device], placement: Placement) -> int:
    """At least this many, since the reserved ones may also be those that are busy."""
    unassigned = [d for d in devices if d.id in placement.reserved_among and not placement.assigned.get(d.id)]
    free = sum(device.state == "free" for device in unassigned)
    return max(min(placement.reserved - (len(unassigned) - free), free), 0)


def _some(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _assigned_but_idle(device: Device, workers: Sequence[Worker], evidence: str, engine: str) -> Finding:
    message = f"{device.id} is assigned to {_some([worker.name for worker in workers])}, but {evidence}."
    fix = f"If that work should be running, check that it uses the device. If not, end it in {engine}."
    return Finding(ASSIGNED_IDLE, "warning", message, fix, device=device.id)


def _reserved_but_idle(count: int, engine: str) -> Finding:
    message = f"{engine} has set aside {count_devices(count)} here that no process is using."
    fix = "A placement group keeps its devices until it is removed, and an actor until it ends."
    return Finding(ASSIGNED_IDLE, "warning", message, fix)


def _not_assigned(device: Device, engine: str) -> Finding:
    names = [holder_title(holder, mid_sentence=True) for holder in device.holders or () if holder.name]
    message = (
        f"{device.id} is in use{f' by {_some(names)}' if names else ''}, but {engine} has not assigned it."
    )
    fix = "Other work may land on it and run out of memory. Have that process ask for a device, or end it."
    return Finding(UNASSIGNED_USE, "warning", message, fix, device=device.id)
