"""The widget's buttons: which are offered, and what a click on one does to the pins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from accel_widget import log
from accel_widget.model import Device, PinError
from accel_widget.pinning.auto import NotEnoughFree
from accel_widget.pinning.check import check_allocated
from accel_widget.pinning.choose import Choice, passed_over
from accel_widget.pinning.pins import Pins
from accel_widget.pinning.record import SavedPin
from accel_widget.pinning.reply import PinResult, no_longer_pinned
from accel_widget.pinning.request import AutoRequest, PinRequest
from accel_widget.pinning.saved import to_save
from accel_widget.state import ActivePin, MachineState, VendorState
from accel_widget.text.advice import Action, Advice, accel, joined
from accel_widget.text.reply import Reply
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed

# "pin" is the button of a card while nothing is pinned. Once something is, there are "switch" and "add".
Click = Literal["pin", "switch", "add", "unpin"]


def click(pins: Pins, kind: Click, device: str, reports: Sequence[DriverReport]) -> Reply:
    """Act on a card's button. If it is too late, the pin after a restart changes."""
    with pins.active.lock:
        pins.store.open()
        states = pins.active.update(reports)
        state = next((state for state in states.values() if device in state.readings), None)
        if state is None:
            raise PinError(f"There is no device {device!r} any more.")
        waits = pins.saved.waits_for_restart(state)
        before = (pins.saved.after_restart(state) if waits else state.pin) or ()
        ids = after_click(kind, device, before, state)
        if not ids and kind != "unpin":
            raise PinError(f"{device} cannot be pinned together with {listed(before)}.")
        if not ids:
            return (
                pins.unpin_after_restart([state], states)
                if waits
                else pins.unpin(reports, [state.vendor.name])
            )
        if waits and set(ids) == set(state.pin or ()):
            ids = state.pin or ()  # In the order that the runtime has.
        # A click never goes outside the allocation, but keeps what --force has pinned there.
        for new in state.devices:
            if new.id in ids and new.id not in (*before, *(state.pin or ())):
                check_allocated(state, new)
        try:
            return _reply(pins.pin(PinRequest(ids, force=True, is_click=True), reports))
        except PinError as error:
            if kind != "unpin":
                raise
            raise PinError(
                *joined(*error.messages, Advice("To undo the whole pin:", accel("unpin")))
            ) from None


def pin_a_free_device(pins: Pins, reports: Sequence[DriverReport]) -> Reply:
    return _reply(pins.pin(PinRequest(["auto"], AutoRequest(), is_click=True), reports))


def _reply(result: PinResult | NotEnoughFree) -> Reply:
    if isinstance(result, NotEnoughFree):
        raise PinError(*result.messages)
    return result.reply


def cancel_change(pins: Pins, reports: Sequence[DriverReport]) -> Reply:
    """Take back whatever a restart would change."""
    with pins.active.lock:
        pins.store.open()
        states = pins.active.update(reports).values()
        changes: dict[str, SavedPin | None] = {}
        lines = ["Cancelled: a restart will not change the pin."]
        for state in filter(pins.saved.waits_for_restart, states):
            lines += no_longer_pinned(
                pins.saved.after_restart(state) or (), state.pin or (), after_restart=True
            )
            changes[state.vendor.name] = None
            if state.active_pin and state.pin is not None:
                if state.active_pin.is_saved:
                    changes[state.vendor.name] = to_save(_as_choice(state.active_pin, state))
                else:
                    lines.append(f"The pin of {listed(state.pin)} comes back when its line runs again.")
        pins.saved.write(pins.active.claims(states), changes)
        return pins.reply(lines)


def _as_choice(pin: ActivePin, state: VendorState) -> Choice:
    by_id = {device.id: device for device in state.devices}
    if gone := [id_ for id_ in pin.devices if id_ not in by_id]:
        raise PinError(f"There is no device {gone[0]!r} any more.")
    return Choice(state, tuple(by_id[id_] for id_ in pin.devices), pin.claimed)


def after_click(click: Click, device: str, pinned: Sequence[str], state: VendorState) -> tuple[str, ...]:
    """`pinned` is the pin that the click changes. Empty also where no such set can be pinned."""
    if click == "unpin":
        return _largest_within([id_ for id_ in pinned if id_ != device], state)
    # Clicks wait for a running cell. Several on "Pin" add up, but not to a pin that the cell has made.
    is_from_code = state.active_pin is not None and state.active_pin.in_code and pinned == state.pin
    kept = () if click == "switch" or (click == "pin" and is_from_code) else pinned
    if any(other.id in kept and not can_be_pinned(other, state) for other in state.devices):
        return ()
    return _smallest_around(list(dict.fromkeys([*kept, device])), state)


def can_be_pinned(device: Device, state: VendorState) -> bool:
    reading = state.readings[device.id]
    return not (reading.is_down or reading.split)


def _smallest_around(ids: Sequence[str], state: VendorState) -> tuple[str, ...]:
    chosen = [state.readings[id_].device for id_ in ids if id_ in state.readings]
    whole = state.vendor.pinning.smallest_pin(chosen, state.report) if chosen else ()
    # Whoever launched the kernel may have given it a part that we would not have chosen.
    allowed = state.allocation.allowed
    return tuple(d.id for d in whole if d.id in ids or allowed is None or d.id in allowed)


def _largest_within(ids: Sequence[str], state: VendorState) -> tuple[str, ...]:
    """Devices that have failed go too, or they would keep each other from being unpinned."""
    usable = {device.id for device in state.devices if can_be_pinned(device, state)}
    left = [id_ for id_ in ids if id_ in usable]
    for count in range(len(left), 0, -1):
        for start in range(len(left) - count + 1):
            part = left[start : start + count]
            if len(_smallest_around(part, state)) == count:
                return tuple(part)
    return ()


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
