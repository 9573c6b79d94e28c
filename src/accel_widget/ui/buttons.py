"""The widget's buttons, and what each says that it will do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accel_widget.model import Device
from accel_widget.session.clicks import Click, after_click, can_be_pinned
from accel_widget.session.machine import Status
from accel_widget.session.standing import Standing
from accel_widget.wording import listed


@dataclass(frozen=True)
class Button:
    kind: Click | Literal["auto", "free", "unpin-all", "cancel"]
    label: str
    # Its name for a screen reader, which says the devices too.
    name: str


def card_buttons(device: Device, standing: Standing, status: Status) -> tuple[Button, ...]:
    """The last is the one that most clicks want."""
    waits = standing.vendor.name in status.after_restart
    pinned = status.wanted_pin(standing) or ()
    when = " after restart" if waits else ""
    is_open = device.allocated is not False or device.pinned or device.id in pinned
    can_pin = is_open and bool(standing.vendor.variables) and can_be_pinned(device, standing)

    def offer(click: Click, label: str, verb: str) -> list[Button]:
        ids = after_click(click, device.id, pinned, standing)
        if not can_pin or not ids or set(ids) == set(pinned):
            return []
        # A vendor that allows only certain sets takes the neighbours along.
        named = [id_ for id_ in ids if click != "add" or id_ not in pinned]
        if len(named) > 1:
            first, last = (standing.readings[id_].device.index for id_ in (named[0], named[-1]))
            label += f" {first}-{last}" if last - first < len(named) else f" {len(named)} more"
        return [Button(click, label, f"{verb} {listed(named)}{when}")]

    if device.id in pinned:
        return (
            *offer("switch", "Only this", "Pin only"),
            Button("unpin", "Unpin", f"Unpin {device.id}{when}"),
        )
    if pinned:
        return (*offer("add", "Add", "Add"), *offer("switch", "Switch", "Switch to"))
    return tuple(offer("pin", "Pin", "Pin"))


def footer_buttons(status: Status, meant: Sequence[Standing], *, will_change: bool) -> tuple[Button, ...]:
    """`meant` are the vendors that `auto` would choose from."""

    def when(standings: Sequence[Standing]) -> str:
        return " after restart" if all(s.vendor.name in status.after_restart for s in standings) else ""

    buttons = [Button("cancel", "Cancel the change", "Cancel the change")] if will_change else []
    pins = [(s, pin) for s in status.standings if (pin := status.wanted_pin(s)) is not None]
    # Where one card's button cannot undo a pin, as when its driver lists no device.
    if any(len(pin) != 1 or pin[0] not in standing.readings for standing, pin in pins):
        label = f"Unpin all{when([standing for standing, _ in pins])}"
        buttons.append(Button("unpin-all", label, label))
    buttons.append(Button("free", "Free memory", "Free memory"))
    if len(meant) == 1 and meant[0].vendor.variables:
        label = f"Pin a free device{when(meant)}"
        buttons.append(Button("auto", label, label))
    return tuple(buttons)
