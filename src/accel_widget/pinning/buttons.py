"""What the widget offers: its buttons, each saying what it will do, and the pins as lines to copy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from accel_widget import log
from accel_widget.model import Device, PinError
from accel_widget.pinning.choose import passed_over
from accel_widget.pinning.clicks import Click, after_click, can_be_pinned
from accel_widget.state import MachineState, VendorState
from accel_widget.text.advice import Action, accel
from accel_widget.wording import listed

ButtonKind = Click | Literal["auto", "free", "unpin-all", "cancel"]


class Button(TypedDict):
    kind: ButtonKind
    label: str
    # Its name for a screen reader, which says the devices too.
    name: str


def card_buttons(device: Device, state: VendorState, machine: MachineState) -> tuple[Button, ...]:
    """The last is the one that most clicks want."""
    waits = state.vendor.name in machine.after_restart
    pinned = machine.wanted_pin(state) or ()
    when = " after restart" if waits else ""
    is_open = device.allocated is not False or device.pinned or device.id in pinned
    can_pin = is_open and bool(state.vendor.variables) and can_be_pinned(device, state)

    def offer(click: Click, label: str, verb: str) -> list[Button]:
        ids = after_click(click, device.id, pinned, state)
        if not can_pin or not ids or set(ids) == set(pinned):
            return []
        # A vendor that allows only certain sets takes the neighbours along.
        named = [id_ for id_ in ids if click != "add" or id_ not in pinned]
        if len(named) > 1:
            first, last = (state.readings[id_].device.index for id_ in (named[0], named[-1]))
            label += f" {first}-{last}" if last - first < len(named) else f" {len(named)} more"
        return [Button(kind=click, label=label, name=f"{verb} {listed(named)}{when}")]

    if device.id in pinned:
        return (
            *offer("switch", "Only this", "Pin only"),
            Button(kind="unpin", label="Unpin", name=f"Unpin {device.id}{when}"),
        )
    if pinned:
        return (*offer("add", "Add", "Add"), *offer("switch", "Switch", "Switch to"))
    return tuple(offer("pin", "Pin", "Pin"))


def footer_buttons(machine: MachineState) -> tuple[Button, ...]:
    will_change = any(machine.wanted_pin(state) != state.pin for state in machine.vendors)

    def when(states: Sequence[VendorState]) -> str:
        return " after restart" if all(s.vendor.name in machine.after_restart for s in states) else ""

    buttons = [_button("cancel", "Cancel the change")] if will_change else []
    pins = [(s, pin) for s in machine.vendors if (pin := machine.wanted_pin(s)) is not None]
    # Where one card's button cannot undo a pin, as when its driver lists no device.
    if any(len(pin) != 1 or pin[0] not in state.readings for state, pin in pins):
        label = f"Unpin all{when([state for state, _ in pins])}"
        buttons.append(_button("unpin-all", label))
    buttons.append(_button("free", "Free memory"))
    if (main := _main_vendor(machine)) and main.vendor.variables:
        label = f"Pin a free device{when([main])}"
        buttons.append(_button("auto", label))
    return tuple(buttons)


def _button(kind: ButtonKind, label: str) -> Button:
    return Button(kind=kind, label=label, name=label)


def _main_vendor(machine: MachineState) -> VendorState | None:
    """The one that `auto` and a bare number mean, if there is only one."""
    skipped = passed_over([state.report for state in machine.vendors])
    meant = [state for state in machine.vendors if not skipped.issuperset(state.readings)]
    return meant[0] if len(meant) == 1 else None


def shortest_pin(pin: tuple[str, ...], state: VendorState, machine: MachineState) -> Action:
    prefix = f"{state.vendor.name}:"
    skipped = passed_over([other.report for other in machine.vendors])
    is_bare = state is _main_vendor(machine) and skipped.isdisjoint(pin) and set(pin) <= set(state.readings)
    named = ",".join(id_.removeprefix(prefix) if is_bare else id_ for id_ in pin or (f"{prefix}none",))
    force = any(device.id in pin and not device.allocated for device in state.devices)
    return accel("pin", named, force=force)


def torch_names_if_pinned(state: VendorState, ids: Sequence[str]) -> Mapping[str, str]:
    """What torch would call these devices in a new process. Empty if they cannot be pinned now."""
    by_id = {device.id: device for device in state.devices}
    if ids and set(ids) <= set(by_id):
        with log.suppress(PinError):
            return state.torch_names(ids, {**state.mask, **state.plan([by_id[id_] for id_ in ids]).variables})
    return {}
