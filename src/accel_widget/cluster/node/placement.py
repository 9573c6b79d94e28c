"""Where an engine has placed its work on a node, in the same terms for Ray and Dask.

Under Ray, a slot of a resource is an index into the node's own mask. Dask itself assigns no devices, so a
worker's own is the first of its mask: dask-cuda gives each worker the whole list, rotated.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from accel_widget.model import Device, Finding, Holder
from accel_widget.system import processes
from accel_widget.text.advice import Advice, terminal
from accel_widget.vendors import VENDORS, RayResource
from accel_widget.vendors.readings import DriverReport

# Ray counts in ten-thousandths.
_ROUNDING = 1e-3


class Worker(NamedTuple):
    """A process of the engine's."""

    pid: int
    # As in "actor Trainer" or "task train".
    name: str
    # Whether a task is running in it. None: unknown.
    is_running: bool | None


_UNKNOWN_WORKER = Worker(0, "an actor or task", None)


class Placement(NamedTuple):
    engine: str
    workers: Mapping[int, Worker]
    # By device id. A device is left out where that cannot be told.
    assigned: Mapping[str, tuple[Worker, ...]]
    # By device id: whether it is one that the engine may hand out. Left out where that cannot be told.
    allocated: Mapping[str, bool]
    # How many whole devices the engine has taken beyond `assigned`, and the ids among which they are.
    reserved: int = 0
    reserved_among: Collection[str] = ()
    findings: tuple[Finding, ...] = ()

    def joined_with(self, other: Placement) -> Placement:
        """`other` is of another vendor's devices."""
        return self._replace(
            assigned={**self.assigned, **other.assigned},
            allocated={**self.allocated, **other.allocated},
            reserved=self.reserved + other.reserved,
            reserved_among=(*self.reserved_among, *other.reserved_among),
            findings=(*self.findings, *other.findings),
        )


def worker_of(holder: Holder, workers: Mapping[int, Worker]) -> Worker | None:
    """The worker that the holder is, or that started it. A nameless holder's PID is another system's."""
    if holder.name is None or not workers:
        return None
    if holder.pid in workers:
        return workers[holder.pid]
    return next((workers[pid] for pid in processes.ancestors(holder.pid) if pid in workers), None)


def named_by_work(holder: Holder, workers: Mapping[int, Worker]) -> Holder:
    if (worker := worker_of(holder, workers)) is None:
        return holder
    name = worker.name if worker.pid == holder.pid else f"child of {worker.name}"
    # A worker that a notebook has started has that notebook's name too, which says less.
    return replace(holder, name=name, notebook=None, script=None, child=False)


def ray_placement(
    reports: Sequence[DriverReport], request: Mapping[str, Any], environ: Mapping[str, str]
) -> Placement:
    workers = {found["pid"]: _ray_worker(found) for found in request["workers"] or ()}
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


def _ray_worker(found: Mapping[str, Any]) -> Worker:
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


def dask_placement(reports: Sequence[DriverReport], request: Mapping[str, Any]) -> Placement:
    described = [(_dask_worker(found), found["variables"]) for found in request["workers"]]
    # Workers that are threads of one process share its PID. One that has work says more.
    workers = {w.pid: w for w, _ in sorted(described, key=lambda pair: bool(pair[0].is_running))}
    assigned: dict[str, tuple[Worker, ...]] = {}
    allocated: dict[str, bool] = {}
    for report in reports:
        vendor = VENDORS[report.vendor]
        unmasked = dict.fromkeys(vendor.variables)
        everything = vendor.pinning.visibility(unmasked, report).allowed or ()
        owners: dict[str, list[Worker]] = {}
        in_reach: set[str] = set()
        is_known = request["has_all_workers"]
        for worker, variables in described:
            mask = {name: variables.get(name) for name in unmasked}
            allowed = vendor.pinning.visibility(mask, report).allowed
            in_reach.update(allowed or ())
            is_known = is_known and allowed is not None
            is_masked = vendor.ray is not None and bool(mask.get(vendor.ray.variable or ""))
            if allowed and (is_masked or len(allowed) < len(everything)):
                owners.setdefault(allowed[0], []).append(worker)
        if is_known:
            allocated |= dict.fromkeys(report.ids, False)
        allocated |= dict.fromkeys(in_reach, True)
        for device in report.devices:
            users = owners.get(device.id) or (_users(device, workers) if device.id in in_reach else [])
            if users or (users is not None and is_known):
                assigned[device.id] = tuple(users or ())
    return Placement("Dask", workers, assigned, allocated)


def _dask_worker(found: Mapping[str, Any]) -> Worker:
    # A worker that was given no name has its address for one.
    name = f"worker {found['name'].rpartition(':')[2] if '://' in found['name'] else found['name']}"
    work = ", ".join(found["work"])
    return Worker(found["pid"], f"{work} on {name}" if work else name, found["is_running"])


def _users(device: Device, workers: Mapping[int, Worker]) -> list[Worker] | None:
    """A device that is no worker's own belongs to those that use it. None if its holders cannot be told."""
    found = [worker_of(holder, workers) for holder in device.holders or ()]
    if users := list(dict.fromkeys(filter(None, found))):
        return users
    is_named = bool(device.holders) and all(holder.name for holder in device.holders or ())
    return [] if is_named or device.state != "busy" else None
