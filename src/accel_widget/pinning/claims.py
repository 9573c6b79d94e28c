"""What the user's other kernels and jobs have claimed, and how much of that room they have yet to take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from accel_widget.pinning.record import Room
from accel_widget.system import processes
from accel_widget.vendors.readings import DeviceReading


class Claim(NamedTuple):
    """On one device."""

    who: str
    # None while its kernel is being restarted.
    pid: int | None = None
    room: Room | None = None


class Promised(NamedTuple):
    """The room that claims have asked for on one device, in bytes."""

    # What their processes have yet to allocate. The driver still calls it free.
    untaken: int
    # The memory in use that belongs to no process that can be named, and is not put down to a claim.
    unexplained: int


def promised(reading: DeviceReading, claims: Sequence[Claim]) -> Promised:
    """A job's memory counts against its claim, so that it is not taken from the free memory twice.

    In a container the driver may name nobody. Memory that has come since the claims is then taken for
    theirs, but only for those that have opened the device.
    """
    sizes = {h.pid: h.memory for h in reading.device.holders or () if h.name and h.memory}
    nameless = max((reading.device.memory.used or 0) - reading.baseline - sum(sizes.values()), 0)
    untaken = 0
    unmeasured: list[Room] = []
    for claim in claims:
        if claim.room is None:
            continue
        held = sum(count for pid, count in sizes.items() if _is_part_of(pid, claim))
        untaken += max(claim.room.asked - held, 0)
        if not held and _may_hold(reading, claim):
            unmeasured.append(claim.room)
    risen = max(nameless - max((room.unexplained for room in unmeasured), default=0), 0)
    taken = min(risen, sum(room.asked for room in unmeasured))
    return Promised(untaken - taken, nameless - taken)


def _may_hold(reading: DeviceReading, claim: Claim) -> bool:
    if reading.openers is not None:
        return any(o.may_have_context and _is_part_of(o.holder.pid, claim) for o in reading.openers)
    holders = reading.device.holders
    if not holders or any(holder.name is None for holder in holders):
        return claim.pid is not None
    return any(_is_part_of(holder.pid, claim) for holder in holders)


def _is_part_of(pid: int, claim: Claim) -> bool:
    """A launcher such as torchrun holds the claim, and its workers the memory."""
    return claim.pid in (pid, *processes.ancestors(pid))
