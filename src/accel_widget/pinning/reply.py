"""What a pin or an unpin says."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_widget.model import Device, Holder, Pin
from accel_widget.state import VendorState
from accel_widget.system.processes import is_this_kernel
from accel_widget.text.advice import Message
from accel_widget.text.host import this_kernel, this_notebook
from accel_widget.text.reply import Reply
from accel_widget.vendors.pinning import Mask, PinPlan
from accel_widget.vendors.readings import DeviceReading
from accel_widget.wording import age, holder_facts, holder_title, listed, size

_MOST_HOLDERS = 4


class PinResult(NamedTuple):
    pin: Pin
    reply: Reply
    # Lines of the reply that a caller who shows none of it must still pass on.
    notices: tuple[Message, ...] = ()


def nothing_pinned(line: str) -> PinResult:
    return PinResult(Pin((), (), {}), Reply((line,)))


def pin_reply(
    chosen: Sequence[Device], in_torch: Mapping[str, str], plan: PinPlan, before: VendorState
) -> Reply:
    names = ", ".join(f"{d.id} as {in_torch[d.id]}" if d.id in in_torch else d.id for d in chosen)
    first = f"Pinned {names}." if names else f"Hid every {before.vendor.title} device from {this_notebook()}."
    warnings: list[Message] = [plan.requirement] if plan.requirement and before.runtime is None else []
    warnings += plan.warnings
    notes = list(plan.notes)
    for device in chosen:
        reading = before.readings[device.id]
        may_be_here = _may_hide_this_kernel(reading, before)
        if may_be_here and len(_others(reading)) == 1:
            notes.append(f"{device.id} is in use, perhaps by {this_kernel()} alone: the driver does not say.")
        elif warning := _busy_warning(reading, may_be_here):
            warnings.append(warning)
    for device in chosen:
        if device.state == "unavailable":
            warnings += before.why_unavailable(device)
    if outside := [device.id for device in chosen if device.allocated is False]:
        warnings.append(f"Outside {this_kernel()}'s allocation: {listed(outside)}.")
    return Reply((first, _variables(plan.variables), *notes), tuple(warnings))


def unpin_reply(restored: Mask) -> Reply:
    return Reply(("Unpinned.", _variables(restored)) if restored else ("Nothing is pinned.",))


def _variables(mask: Mask) -> str:
    """As in: CUDA_VISIBLE_DEVICES is now 1, and CUDA_DEVICE_ORDER is PCI_BUS_ID."""
    clauses: list[str] = []
    for name, value in mask.items():
        verb = "is" if clauses else "is now"
        clauses.append(f"{name} {verb} {'unset' if value is None else _quoted(value)}")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"{', '.join(clauses)}."


def _quoted(value: str) -> str:
    return value if value and value.isprintable() else repr(value)


def held_by(reading: DeviceReading) -> str:
    """Who, other than this notebook, keeps a device busy. The largest come first."""
    return _first_few(_others(reading))


def _first_few(holders: Sequence[str]) -> str:
    more = [f"{len(holders) - _MOST_HOLDERS} more"] if len(holders) > _MOST_HOLDERS else []
    return "; ".join([*holders[:_MOST_HOLDERS], *more])


def children_on(device: Device) -> str:
    """The holders that this notebook has started."""
    children = [holder for holder in device.holders or () if holder.own and not is_this_kernel(holder)]
    return _first_few([_described(holder) for holder in children])


def used_by_children(devices: Sequence[Device]) -> list[str]:
    return [f"{device.id} is also used by {who}." for device in devices if (who := children_on(device))]


def _others(reading: DeviceReading) -> list[str]:
    holders = sorted(reading.device.holders or (), key=lambda holder: -(holder.memory or 0))
    others = [_described(holder) for holder in holders if not holder.own]
    if reading.has_unseen_holder:
        others.insert(0, "a process that cannot be seen from here")
    return others if reading.device.state == "busy" else []


def _may_hide_this_kernel(reading: DeviceReading, state: VendorState) -> bool:
    """In a container or a sandbox, a driver lists this kernel under another PID, or not at all."""
    if state.runtime is None or reading.device.id not in (state.runtime.visible or ()):
        return False
    holders = reading.device.holders or ()
    has_nameless = reading.has_unseen_holder or any(holder.name is None for holder in holders)
    return has_nameless and reading.may_hide_us and not any(map(is_this_kernel, holders))


def busy_warnings(chosen: Sequence[Device], state: VendorState) -> list[str]:
    """For a pin that takes effect after a restart, which ends this kernel's own hold on any device."""
    readings = (state.readings[device.id] for device in chosen)
    warnings = (_busy_warning(reading, _may_hide_this_kernel(reading, state)) for reading in readings)
    return list(filter(None, warnings))


def _busy_warning(reading: DeviceReading, may_be_here: bool) -> str | None:
    device = reading.device
    if not (who := held_by(reading)):
        return None
    room = f"{size(device.memory.free)} is free." if device.memory.free is not None else ""
    outlook = (
        "It serves one process at a time, so using it fails until it is released."
        if device.exclusive
        else room
    )
    if may_be_here:
        outlook = f"A holder without a name may be {this_kernel()}. {room}"
    return f"{device.id} is busy, held by {who}. {outlook}".strip()


def _described(holder: Holder) -> str:
    facts = holder_facts(holder)
    facts += [] if holder.started is None else [age(time.time() - holder.started)]
    facts += [] if holder.memory is None else [size(holder.memory)]
    return f"{holder_title(holder, mid_sentence=True)} ({', '.join(facts)})"


_AUTO_KEEPS = "When pin auto runs again, it keeps this choice if that meets its request."


def about_the_code(state: VendorState, after_restart: Sequence[str] | None) -> tuple[str, ...]:
    """What the notebook's own lines will do to this pin, or to none, when they run after the restart."""
    code_pin = state.active_pin.code_pin if state.active_pin else None
    warnings = []
    if code_pin and code_pin.devices != after_restart:
        is_as_many = after_restart is not None and len(after_restart) == len(code_pin.devices)
        if code_pin.origin == "auto" and is_as_many:
            warnings.append(_AUTO_KEEPS)
        else:
            made = f"The pin of {listed(code_pin.devices)} was made in code."
            warnings.append(f"{made} Change that line too, or it pins again when it runs.")
    if after_restart is not None and (names := " and ".join(state.set_since_launch)):
        warnings.append(f"If a line of yours sets {names}, remove it, or it overrides this pin.")
    return tuple(warnings)


def no_longer_pinned(
    before: Sequence[str], after: Sequence[str], *, after_restart: bool = False
) -> list[str]:
    ids = [id_ for id_ in dict.fromkeys(before) if id_ not in after]
    return [f"No longer pinned{' after the restart' if after_restart else ''}: {listed(ids)}."] if ids else []
