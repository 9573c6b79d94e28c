"""Which devices a click on a card leaves pinned. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from accel_widget.model import Device
from accel_widget.session.standing import Standing

# "pin" is the button of a card while nothing is pinned. Once something is, there are "switch" and "add".
Click = Literal["pin", "switch", "add", "unpin"]


def after_click(click: Click, device: str, pinned: Sequence[str], standing: Standing) -> tuple[str, ...]:
    """`pinned` is the pin that the click changes. Empty also where no such set can be pinned."""
    if click == "unpin":
        return _largest_within([id_ for id_ in pinned if id_ != device], standing)
    # Clicks wait for a running cell. Several on "Pin" add up, but not to a pin that the cell has made.
    is_from_code = standing.record is not None and standing.record.in_code and pinned == standing.pin
    kept = () if click == "switch" or (click == "pin" and is_from_code) else pinned
    if any(other.id in kept and not can_be_pinned(other, standing) for other in standing.devices):
        return ()
    return _smallest_around(list(dict.fromkeys([*kept, device])), standing)


def can_be_pinned(device: Device, standing: Standing) -> bool:
    reading = standing.readings[device.id]
    return not (reading.is_down or reading.split)


def _smallest_around(ids: Sequence[str], standing: Standing) -> tuple[str, ...]:
    chosen = [standing.readings[id_].device for id_ in ids if id_ in standing.readings]
    whole = standing.vendor.smallest_pin(chosen, standing.report) if chosen else ()
    # Whoever launched the kernel may have given it a part that we would not have chosen.
    allowed = standing.allocation.allowed
    return tuple(d.id for d in whole if d.id in ids or allowed is None or d.id in allowed)


def _largest_within(ids: Sequence[str], standing: Standing) -> tuple[str, ...]:
    """Devices that have failed go too, or they would keep each other from being unpinned."""
    usable = {device.id for device in standing.devices if can_be_pinned(device, standing)}
    left = [id_ for id_ in ids if id_ in usable]
    for count in range(len(left), 0, -1):
        for start in range(len(left) - count + 1):
            part = left[start : start + count]
            if len(_smallest_around(part, standing)) == count:
                return tuple(part)
    return ()
