"""Which devices Ray has given to whom. A slot of a resource is an index into the node's own mask."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from accel_widget.cluster.node.placement import Placement, Worker
from accel_widget.model import Finding
from accel_widget.system import processes
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import RayResource
from accel_widget.wording import with_commands

# Ray counts in ten-thousandths.
_ROUNDING = 1e-3
_UNKNOWN_WORKER = Worker(0, "an actor or task", None)


def ray_placement(
    reports: Sequence[DriverReport], request: Mapping[str, Any], environ: Mapping[str, str]
) -> Placement:
    workers = {found["pid"]: _worker(found) for found in request["workers"] or ()}
    assigned: dict[str, tuple[Worker, ...]] = {}
    allocated: dict[str, bool] = {}
    reserved = 0
    reserved_among: list[str] = []
    findings = []
    totals = dict(request["totals"])
    # Several vendors' devices are all GPU to Ray, which takes those of the first that it finds.
    for report in sorted((r for r in reports if r.readings), key=lambda report: report.integrated):
        resource = VENDORS[report.vendor].ray
        if resource is None or not (total := totals.pop(resource.name, 0)):
            assigned |= dict.fromkeys(report.ids, ())
            findings += [_not_offered(report, resource)] if resource and not report.integrated else []
            continue
        entries = request["masks"].get(resource.name) or [str(slot) for slot in range(math.ceil(total))]
        slots = [_devices_of(entry, resource, report, environ) for entry in entries[: math.ceil(total)]]
        offered = [id_ for id_ in report.ids if None in slots or any(id_ in (s or ()) for s in slots)]
        if None not in slots:
            allocated |= {id_: id_ in offered for id_ in report.ids}
        taken = request["taken"].get(resource.name, 0)
        found, located = _by_slot(resource.name, slots, request["workers"], workers)
        if found is not None:
            assigned |= {id_: found.get(id_, ()) for id_ in offered}
        elif taken < _ROUNDING:
            assigned |= dict.fromkeys(offered, ())
        elif taken > total - 1 + _ROUNDING and total == len(offered):
            assigned |= dict.fromkeys(offered, (_UNKNOWN_WORKER,))
            located = taken
        else:
            findings.append(_unknown_assignments(has_workers=request["workers"] is not None))
        if total == len(offered):  # Neuron's slots are cores, of which a device has several.
            reserved += max(math.floor(taken - located + _ROUNDING), 0)
            reserved_among += offered
    return Placement("Ray", workers, assigned, allocated, reserved, reserved_among, tuple(findings))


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


def _devices_of(
    entry: str, resource: RayResource, report: DriverReport, environ: Mapping[str, str]
) -> tuple[str, ...] | None:
    """What a worker gets whose mask is this entry."""
    vendor = VENDORS[report.vendor]
    mask = {name: environ.get(name) for name in (*vendor.layout_variables, *resource.depends_on)}
    mask |= {resource.variable: entry} if resource.variable else {}
    return vendor.pinning.visibility(dict.fromkeys(vendor.variables) | mask, report).allowed


def _by_slot(
    resource: str,
    slots: Sequence[tuple[str, ...] | None],
    found_workers: Sequence[Mapping[str, Any]] | None,
    workers: Mapping[int, Worker],
) -> tuple[dict[str, tuple[Worker, ...]] | None, float]:
    """Each device's workers, or None if that cannot be told; and how much of the resource they have."""
    if found_workers is None:
        return None, 0
    assigned: dict[str, tuple[Worker, ...]] = {}
    located = 0.0
    for found in found_workers:
        worker = workers[found["pid"]]
        for slot, share in found["slots"].get(resource, ()):
            if slot >= len(slots) or (ids := slots[slot]) is None:
                return None, 0
            located += share
            assigned |= {id_: tuple(dict.fromkeys((*assigned.get(id_, ()), worker))) for id_ in ids}
    return assigned, located


def _not_offered(report: DriverReport, resource: RayResource) -> Finding:
    message = f"Ray was not told of this node's {VENDORS[report.vendor].noun}, so it assigns none of them."
    fix = f"To have it do so, start the node with the resource {resource.name}."
    return Finding("cluster.not-offered", "info", message, fix)


def _unknown_assignments(*, has_workers: bool) -> Finding:
    if has_workers:
        fix = "Ray's numbers cannot be matched to devices while one fails, or if they are of several models."
    else:
        prose = "A frozen worker can keep Ray from answering. If it never does, install this on the node:"
        fix = with_commands(prose, "pip install grpcio")
    message = "Ray has assigned some of this node's devices, but which is unknown."
    return Finding("cluster.assignments-unknown", "info", message, fix)
