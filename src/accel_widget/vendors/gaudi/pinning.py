"""Gaudi's two variables, as HabanaAI/gaudi-pytorch-bridge 1.19 reads them. Both hold module ids.

HABANA_VISIBLE_MODULES is a table from rank to module, which alone does not confine a process.
HLS_MODULE_ID is the module that a process acquires; without the table, a busy one is swapped for any other.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from accel_widget import log, system
from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.host import this_notebook
from accel_widget.text.outside import quoted
from accel_widget.vendors.gaudi import MODULE, MODULES, NODES, PCI_ID
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility
from accel_widget.vendors.readings import DriverReport

# Intel's guide "Multiple Tenants on HPU" advises these for jobs on part of a machine.
_ADVISED = ({0, 1}, {2, 3}, {4, 5}, {6, 7}, {0, 1, 2, 3}, {4, 5, 6, 7})
_RANKS_INHERIT = (
    f"Ranks launched from {this_notebook()} inherit {MODULE}, so all of them would ask for this card."
)
_SET_DEVICE = (
    f"{this_notebook().capitalize()} needs torch.hpu.set_device(0) first, or it takes any free card, pinned "
    "or not."
)
_CANNOT_HIDE = "Gaudi has no setting that hides every card. To leave them free, do not use 'hpu'."


class GaudiPinning(Pinning):
    runtime_name = "The Gaudi runtime"
    # A process has one card, and an index in the name does not choose it.
    torch_numbers = False

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        table, module = mask.get(MODULES), mask.get(MODULE)
        everything = report.ids
        if table is None and module is None:
            hints = dict.fromkeys(everything, "on whichever card is free, unless you pin")
            return Visibility(everything, everything, hints=hints if everything[1:] else {})
        try:
            ranks = [int(entry) for entry in (table if table is not None else module or "").split(",")]
            own = ranks if module is None else [int(module)]
        except ValueError:
            log.swallowed()
            return _unreadable(mask, "is not made of module ids")
        modules = [device.module_id for device in report.devices]
        if any(modules.count(rank) > 1 or (rank not in modules and None in modules) for rank in ranks + own):
            return _unreadable(
                mask, "cannot be matched to cards, because their module ids are unknown or repeat"
            )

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

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            raise PinError(_CANNOT_HIDE)
        for device in chosen:
            if device.module_id is None:
                raise PinError(f"The driver does not give the module id of {device.id}, and a pin needs it.")
        modules = [device.module_id for device in chosen]
        table = ",".join(map(str, modules))
        if len(chosen) == 1:
            return PinPlan({MODULES: table, MODULE: table}, notes=(_RANKS_INHERIT,))
        warnings = []
        if len(chosen) < len(report.devices) and set(modules) not in _ADVISED:
            advised = "; ".join(",".join(map(str, sorted(group))) for group in _ADVISED)
            warnings.append(
                f"For part of a machine, Intel supports 2 or 4 cards and advises the modules {advised}."
            )
        return PinPlan({MODULES: table, MODULE: None}, warnings=tuple(warnings), requirement=_SET_DEVICE)

    def runtime(self) -> RuntimeStatus:
        nodes = acquired_nodes()  # The variables are read just as a card is acquired.
        return RuntimeStatus("started", nodes) if nodes else RuntimeStatus("absent")


def _invalid(mask: Mask, problem: str) -> Finding:
    shown = " with ".join(
        f"{name}={quoted(mask[name])}" for name in (MODULES, MODULE) if mask.get(name) is not None
    )
    fix = Advice(
        "Correct it where it is set. To list the module ids, in a terminal:",
        terminal("hl-smi -Q index,module_id -f csv"),
    )
    return Finding("mask.invalid", "warning", f"{shown} {problem}.", fix)


def _unreadable(mask: Mask, problem: str) -> Visibility:
    return Visibility(None, None, findings=(_invalid(mask, problem),))


def acquired_nodes() -> tuple[str, ...]:
    """This process's cards. Opening the compute node is the acquisition."""
    return tuple(node for node in descriptors.own_nodes(NODES) if not _is_foreign(node))


def _is_foreign(node: str) -> bool:
    vendor = system.text(system.path(f"/sys/class/accel/{os.path.basename(node)}/device/vendor"))
    return vendor not in (None, PCI_ID)


PINNING = GaudiPinning
