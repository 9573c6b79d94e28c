"""ASCEND_RT_VISIBLE_DEVICES, as torch_npu's device_count() reads it. It holds logical ids.

ASCEND_VISIBLE_DEVICES tells the container runtime which physical chips to mount, and is left alone.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, accel, terminal
from accel_widget.text.outside import outside, quoted
from accel_widget.vendors.ascend import MASK, NODES
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility, mask_fix
from accel_widget.vendors.readings import DriverReport

_CHECK = Advice("Check that this works in a terminal:", terminal("npu-smi info -m"))


class AscendPinning(Pinning):
    """It gives no identities: all chips are reached through one node, so only the mask tells which it has."""

    runtime_name = "The Ascend runtime"
    keeps_order = False

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        value = mask.get(MASK)
        # Keyed by text, since an entry can be too long for int().
        ids = {str(device.index): device.id for device in report.devices}
        doubt = _doubt(report)
        if value is None:
            return Visibility(report.ids, report.ids, ordered=not doubt)
        # Reading ends at the first character that is no digit or comma, and at the first empty entry.
        head = re.split("[^0-9,]", value, maxsplit=1)[0]
        entries = [entry.lstrip("0") or "0" for entry in f",{head},".partition(",,")[0].split(",") if entry]
        if entries and doubt:
            message = f"{MASK}={quoted(value)} cannot be matched to chips: {doubt}."
            return Visibility(None, None, findings=(Finding("mask.invalid", "warning", message, _CHECK),))

        taken: list[str] = []
        for entry in entries:
            if entry not in ids:
                break
            if taken and int(entry) <= int(taken[-1]):
                return _out_of_order(value, entry, [e for e in dict.fromkeys(entries) if e in ids], ids)
            taken.append(entry)
        visible = tuple(ids[entry] for entry in taken)
        words = value.split(",")
        # An entry such as 1-3 counts as 1, and is still the one at fault.
        ignored = [w for n, w in enumerate(words) if n >= len(taken) or not re.fullmatch("[0-9]+", w)]
        findings: tuple[Finding, ...] = ()
        if not taken:
            why = f": there is no logical id {quoted(words[0])}" if words[0] not in ("", "-1") else ""
            message = f"{MASK}={quoted(value)} hides every Ascend chip{why}."
            findings = (
                Finding(
                    "mask.hides-all",
                    "warning",
                    message,
                    mask_fix(MASK, ",".join(sorted(ids, key=int)), is_gpu=False),
                ),
            )
        elif any(ignored):
            kept = ",".join(taken)
            message = (
                f"torch_npu stops reading {MASK}={quoted(value)} at {quoted(ignored[0])}, and takes {kept}."
            )
            findings = (
                Finding(
                    "mask.invalid",
                    "warning",
                    message,
                    mask_fix(MASK, ",".join(sorted(ids, key=int)), is_gpu=False),
                ),
            )
        return Visibility(visible, visible, findings=findings)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            # Not the empty string, which a runtime or a launcher can take for an unset variable.
            return PinPlan({MASK: "-1"})
        if doubt := _doubt(report):
            raise PinError(_CHECK.after(f"A pin needs the chips' logical ids, which are unknown: {doubt}."))
        return PinPlan({MASK: ",".join(str(device.index) for device in chosen)})

    def runtime(self) -> RuntimeStatus:
        # is_initialized() only returns this flag. Looking in the dict runs no module's __getattr__.
        flagged = getattr(sys.modules.get("torch_npu.npu"), "__dict__", {}).get("_initialized") is True
        # The flag misses MindSpore, pyACL and torch_npu's own direct calls. CANN cannot read its mask
        # without asking the driver for the count, so an open node is the earliest sign of any of them.
        if flagged or descriptors.own_nodes(NODES):
            return RuntimeStatus("started", settled=flagged)
        return RuntimeStatus("loaded" if "torch_npu" in sys.modules else "absent")


def _out_of_order(value: str, entry: str, named: list[str], ids: dict[str, str]) -> Visibility:
    """The chips that it names are still the allocation, so a pin can put it right."""
    in_order = sorted(named, key=int)
    finding = Finding(
        "mask.hides-all",
        "warning",
        f"{MASK}={quoted(value)} hides every Ascend chip: the ids must ascend, and "
        f"{outside(entry)} does not.",
        Advice(
            f"Write {','.join(in_order)} where it is set, or pin them:",
            accel("pin", ",".join(ids[e] for e in in_order)),
        ),
    )
    return Visibility(tuple(ids[e] for e in named), (), findings=(finding,))


def _doubt(report: DriverReport) -> str | None:
    """Why the indices may not be the logical ids."""
    return next(filter(None, (reading.extra.get("doubt") for reading in report.readings)), None)


PINNING = AscendPinning
