"""Which devices Ray has given to whom. A slot of a resource is an index into the node's own mask."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from accel_widget.cluster.node.placement import Placement, Worker
from accel_widget.model import Finding
from accel_widget.system import processes
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import RayResource

# Ray counts in ten-thousandths.
_ROUNDING = 1e-3
_UNKNOWN_WORKER = Worker(0, "an actor or task", None)


def ray_placement(
    reports: Sequence[DriverReport], request: Mapping[str, Any], environ: Mapping[str, str]
) -> Placement:
    workers = {found["pid"]: _worker(found) for found in request["workers"] or ()}
    placement = Placement("Ray", workers, {}, {})
    totals = dict(request["totals"])
    # Several vendors' devices are all GPU to Ray, which takes those of the first that it finds.
    for report in sorted((r for r in reports if r.readings), key=lambda report: report.integrated):
        resource = VENDORS[report.vendor].ray
        if resource and (count := math.ceil(totals.pop(resource.name, 0))):
            entries = request["masks"].get(resource.name) or list(map(str, range(count)))
            slots = [_devices_of(entry, resource, report, environ) for entry in entries[:count]]
            if _has_other_numbers(report, resource, request["variables"].get(resource.name)):
                slots = [None] * len(slots)
            placement = placement.joined_with(_placed(report.ids, resource.name, slots, request, workers))
            missing = [entry for entry, slot in zip(entries, slots, strict=False) if slot == ()]
            # A device that fails may have lost its number, and has a finding of its own.
            if missing and all(device.state != "unavailable" for device in report.devices):
                finding = _no_such_device(resource, count, missing)
                placement = placement._replace(findings=(*placement.findings, finding))
        else:
            findings = (_not_offered(report, resource),) if resource and not report.integrated else ()
            assigned: dict[str, tuple[Worker, ...]] = dict.fromkeys(report.ids, ())
            nobodys = Placement("Ray", workers, assigned, dict.fromkeys(report.ids, False), findings=findings)
            placement = placement.joined_with(nobodys)
    return placement


def _placed(
    ids: Sequence[str],
    resource: str,
    slots: Sequence[tuple[str, ...] | None],
    request: Mapping[str, Any],
    workers: Mapping[int, Worker],
) -> Placement:
    """One vendor's devices. A slot is None where its number could mean several of them."""
    in_a_slot = [id_ for id_ in ids if any(id_ in (slot or ()) for slot in slots)]
    offered = ids if None in slots else in_a_slot
    taken, located = request["taken"].get(resource, 0), 0.0
    # Neuron's slots are cores, of which a device has several.
    has_one_slot_each = len(slots) == len(offered)
    assigned: dict[str, tuple[Worker, ...]] = {}
    if request["workers"] is not None:
        shares = [
            (workers[w["pid"]], at, share)
            for w in request["workers"]
            for at, share in w["slots"].get(resource, ())
        ]
        known = [(worker, slots[at], share) for worker, at, share in shares if at < len(slots) and slots[at]]
        for id_ in offered if len(known) == len(shares) else in_a_slot:
            assigned[id_] = tuple(dict.fromkeys(worker for worker, slot, _ in known if id_ in (slot or ())))
        located = sum(share for *_, share in known)
    elif taken < _ROUNDING:
        assigned = dict.fromkeys(offered, ())
    elif has_one_slot_each and taken > len(slots) - 1 + _ROUNDING:
        assigned = dict.fromkeys(offered, (_UNKNOWN_WORKER,))
        located = taken
    is_known = len(assigned) == len(offered)
    if None not in slots:
        allocated = {id_: id_ in in_a_slot for id_ in ids}
    elif len(slots) == len(ids) or (len(slots) > len(ids) and not request["masks"].get(resource)):
        allocated = dict.fromkeys(ids, True)
    else:
        allocated = dict.fromkeys(in_a_slot, True)
    return Placement(
        "Ray",
        workers,
        assigned,
        allocated,
        reserved=max(math.floor(taken - located + _ROUNDING), 0) if has_one_slot_each else 0,
        reserved_among=tuple(offered),
        findings=() if is_known else (_unknown_assignments(has_workers=request["workers"] is not None),),
    )


def _worker(found: Mapping[str, Any]) -> Worker:
    """A worker's title is ray::IDLE, or names the task that it runs."""
    title = "".join(processes.arguments(found["pid"])[:1]).strip()
    if found["actor"] is not None:
        name = f"actor {found['actor']}"
    elif title.startswith("ray::") and not title.startswith("ray::IDLE"):
        name = f"task {title.removeprefix('ray::').removesuffix('()')}"
    else:
        name = "a Ray worker with no task"
    return Worker(found["pid"], name, found["is_running"])


def _has_other_numbers(report: DriverReport, resource: RayResource, variable: str | None) -> bool:
    """Older releases hand out Intel's GPUs in ONEAPI_DEVICE_SELECTOR, which counts within the mask."""
    vendor = VENDORS[report.vendor]
    return variable in vendor.variables and variable not in (resource.variable, *vendor.borrowed_variables)


def _devices_of(
    entry: str, resource: RayResource, report: DriverReport, environ: Mapping[str, str]
) -> tuple[str, ...] | None:
    """What a worker gets whose mask is this entry."""
    vendor = VENDORS[report.vendor]
    mask = {name: environ.get(name) for name in (*vendor.layout_variables, *resource.depends_on)}
    mask |= {resource.variable: entry} if resource.variable else {}
    return vendor.pinning.visibility(dict.fromkeys(vendor.variables) | mask, report).allowed


def _not_offered(report: DriverReport, resource: RayResource) -> Finding:
    message = f"Ray was not told of this node's {VENDORS[report.vendor].noun}, so it assigns none of them."
    fix = f"To have it do so, start the node with the resource {resource.name}."
    return Finding("cluster.not-offered", "info", message, fix)


def _no_such_device(resource: RayResource, count: int, missing: Sequence[str]) -> Finding:
    message = (
        f"Ray counts {count} {resource.name} on this node, but it hands out numbers that match no device: "
        f"{', '.join(missing)}. Work that is given one may find no accelerator."
    )
    fix = f"Start the node with {resource.variable} set to the devices that it has, and with their count."
    return Finding("cluster.no-such-device", "warning", message, fix)


def _unknown_assignments(*, has_workers: bool) -> Finding:
    if has_workers:
        fix = Advice(
            "Ray's numbers cannot be matched to devices while one fails, if they are of several models, "
            "or if this release of Ray numbers them through another variable."
        )
    else:
        prose = "A frozen worker can keep Ray from answering. If it never does, install this on the node:"
        fix = Advice(prose, terminal("pip install grpcio"))
    message = "Ray has assigned some of this node's devices, but which is unknown."
    return Finding("cluster.assignments-unknown", "info", message, fix)
