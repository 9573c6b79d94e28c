"""Gaudi's two variables, as HabanaAI/gaudi-pytorch-bridge 1.19 reads them. Both hold module ids.

HABANA_VISIBLE_MODULES is a table from rank to module, which alone does not confine a process.
HLS_MODULE_ID is the module that a process acquires; without the table, a busy one is swapped for any other.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from accel_widget import log
from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.vendors.gaudi import MODULE, MODULES, sysfs
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility
from accel_widget.vendors.readings import DriverReport

# Intel's guide "Multiple Tenants on HPU" advises these for jobs on part of a machine.
_ADVISED = ({0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 1, 2, 3}, {4, 5, 6, 7})


def visibility(mask: Mask, report: DriverReport) -> Visibility:
    table, module = mask.get(MODULES), mask.get(MODULE)
    everything = tuple(device.id for device in report.devices)
    if table is None and module is None:
        hint = "on whichever card is free, unless you pin"
        return Visibility(
            everything, everything, hints=dict.fromkeys(everything if everything[1:] else (), hint)
        )
    try:
        ranks = [int(entry) for entry in (table if table is not None else module or "").split(",")]
        own = ranks if module is None else [int(module)]
    except ValueError:
        log.swallowed()
        return _unreadable(mask, "is not made of module ids")
    modules = [device.module_id for device in report.devices]
    if any(modules.count(rank) > 1 or (rank not in modules and None in modules) for rank in ranks + own):
        return _unreadable(mask, "cannot be matched to cards, because their module ids are unknown or repeat")

    ids = dict(zip(modules, everything, strict=True))
    allowed, visible = (tuple(ids[m] for m in dict.fromkeys(some) if m in ids) for some in (ranks, own))
    findings: tuple[Finding, ...] = ()
    if missing := [rank for rank in ranks + own if rank not in ids]:
        findings = (_invalid(mask, f"names module {missing[0]}, which is not on this machine"),)
    if module is None:
        hints = dict.fromkeys(everything, "Hidden only once set_device is called")
        hints |= {ids[m]: f"after torch.hpu.set_device({ranks.index(m)})" for m in ranks if m in ids}
    elif table is None:
        visible = visible or everything
        hints = dict.fromkeys(visible, "or another card if this one is busy, unless you pin")
    else:
        hints = {}
    return Visibility(allowed, visible, hints=hints, findings=findings)


def _invalid(mask: Mask, problem: str) -> Finding:
    shown = " with ".join(
        f"{name}={mask[name]!r}" for name in (MODULES, MODULE) if mask.get(name) is not None
    )
    fix = "Correct it where it is set: hl-smi -Q index,module_id -f csv lists the module ids."
    return Finding("mask.invalid", "warning", f"{shown} {problem}.", fix)


def _unreadable(mask: Mask, problem: str) -> Visibility:
    return Visibility(None, None, findings=(_invalid(mask, problem),))


def plan(chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
    if not chosen:
        raise PinError("Gaudi has no setting that hides every card. To leave them free, do not use 'hpu'.")
    for device in chosen:
        if device.module_id is None:
            raise PinError(f"The driver does not give the module id of {device.id}, and a pin needs it.")
    modules = [device.module_id for device in chosen]
    table = ",".join(map(str, modules))
    if len(chosen) == 1:
        note = f"Ranks launched from this notebook inherit {MODULE}, so all of them would ask for this card."
        return PinPlan({MODULES: table, MODULE: table}, notes=(note,))
    requirement = (
        "This notebook needs torch.hpu.set_device(0) first, or it takes any free card, pinned or not."
    )
    warnings = []
    if len(chosen) < len(report.devices) and set(modules) not in _ADVISED:
        advised = "; ".join(",".join(map(str, sorted(group))) for group in _ADVISED)
        warnings.append(
            f"For part of a machine, Intel supports 2 or 4 cards and advises the modules {advised}."
        )
    return PinPlan({MODULES: table, MODULE: None}, warnings=tuple(warnings), requirement=requirement)


def identify(identities: Sequence[str], report: DriverReport) -> tuple[str, ...] | None:
    ids = {reading.extra.get("node"): reading.device.id for reading in report.readings}
    return tuple(ids[node] for node in identities) if all(node in ids for node in identities) else None


class GaudiPinning(Pinning):
    runtime_name = "The Gaudi runtime"
    visibility = staticmethod(visibility)
    plan = staticmethod(plan)
    identify = staticmethod(identify)

    def runtime(self) -> RuntimeStatus:
        # Opening the compute node is the acquisition, and the variables are read just then.
        nodes = tuple(node for node in descriptors.own_nodes(sysfs.NODES) if not sysfs.is_foreign(node))
        return RuntimeStatus("started", nodes) if nodes else RuntimeStatus("absent")

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        # A process has one card, and an index in the name does not choose it.
        return dict.fromkeys(visible, "hpu")
