"""Step 2 of `pin auto`: chooses free devices, and waits for them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from accel_widget import log
from accel_widget.model import Device, PinError
from accel_widget.pinning.check import checked_plan, is_too_late, too_late, unclear_allocation
from accel_widget.pinning.choose import Choice, auto_vendor, no_device_error
from accel_widget.pinning.record import Room
from accel_widget.pinning.reply import PinResult, children_on, held_by, nothing_pinned
from accel_widget.pinning.request import AutoRequest
from accel_widget.pinning.saved import Claim, Promised, SavedPins, promised
from accel_widget.state import VendorState
from accel_widget.system.processes import is_held_here, is_this_kernel
from accel_widget.text.advice import Advice, Message, accel
from accel_widget.text.host import current_host, the_kernel, this_kernel, this_notebook
from accel_widget.text.reply import as_text
from accel_widget.wording import listed, size

# Sets to try. Only a vendor that refuses nearly all of them, as with MIG slices, comes near it.
_MOST_SETS = 2000
_DRIVERS_SHARE = 0.02
# A device with a warning, and one with an error.
_AILING, _BROKEN = 1, 2
# In percent. Smaller differences of load are noise. Another kernel that has pinned a device will load it.
_LOAD_STEP, _LOAD_OF_A_CLAIM = 10, 50
_TO_RELEASE = Advice(
    "A command's pin ends with it. To release another notebook's, shut that down, or run this there:",
    accel("unpin"),
)
_HOW_LONG_PINS_LAST = "A pin lasts until its command ends, or its notebook unpins or shuts down."

# The user's other kernels that have pinned a device, by its id.
Claims = Mapping[str, Sequence[Claim]]


class NotEnoughFree(NamedTuple):
    """The request does not fit now, but may later."""

    fitting: int
    messages: tuple[Message, ...]
    # False where something else is in the way, so that asking for less would not help.
    lacks_room: bool = True


def choose_free(
    word: str, request: AutoRequest, states: Mapping[str, VendorState], saved: SavedPins, *, may_defer: bool
) -> Choice | PinResult | NotEnoughFree:
    """`word` may name the vendor. With `may_defer`, it can choose what only a restart would bring."""
    if not states and request.or_cpu:
        return nothing_pinned("This machine has no accelerator, so your code runs on the CPU.")
    if not states:
        raise PinError("This machine has no accelerator. To carry on without one, add --or-cpu.")
    state = states[auto_vendor(word.lower().rpartition(":")[0] or None, list(states.values()))]
    if not state.devices:
        raise no_device_error([state.report])
    if not state.vendor.variables and request.or_cpu:
        return nothing_pinned(f"{state.vendor.title} has no mask, so there is nothing to pin.")
    # A processor's own graphics is no reason to stop a notebook that can do without.
    can_do_without = request.or_cpu and all(reading.integrated for reading in state.report.readings)
    claims = saved.claims_on(state.devices)
    try:
        chosen = best_set(
            state, request, claims, saved.last_choice(state), saved.ids(state), may_defer=may_defer
        )
    except PinError:
        if not can_do_without:
            raise
        log.swallowed()
    else:
        if not isinstance(chosen, NotEnoughFree):
            return Choice(state, chosen, is_auto=True, rooms=_rooms(state, chosen, request, claims))
        if not can_do_without:
            return chosen
    return nothing_pinned(
        "This machine has only an integrated GPU, which does not fit, so nothing is pinned."
    )


def _rooms(
    state: VendorState, chosen: Sequence[Device], request: AutoRequest, claims: Claims
) -> tuple[Room, ...]:
    if request.room is None:
        return ()
    return tuple(
        Room(device.id, round(request.room.on(device)), _promised(state, device, claims).unexplained)
        for device in chosen
    )


def _promised(state: VendorState, device: Device, claims: Claims) -> Promised:
    return promised(state.readings[device.id], claims.get(device.id, ()))


def best_set(
    state: VendorState,
    request: AutoRequest,
    claims: Claims,
    last: Sequence[Device],
    saved: Sequence[str] = (),
    *,
    may_defer: bool = False,
) -> tuple[Device, ...] | NotEnoughFree:
    """The `saved` pin, or else the `last` choice, is kept if it meets the request and has no error.

    Raises PinError for a request that no amount of waiting would meet.
    """
    allocated = [d for d in state.devices if d.allocated and not state.readings[d.id].split]
    if any(not state.readings[device.id].integrated for device in state.devices):
        allocated = [device for device in allocated if not state.readings[device.id].integrated]
    fitting = [device for device in allocated if _fits(state, device, request, claims)]
    in_use = state.runtime.visible if state.runtime else None
    if may_defer:  # A restart brings any choice into force.
        state = state._replace(runtime=None)
    _check_possible(state, request, allocated)
    by_id = {device.id: device for device in fitting}
    sound = {device.id for device in fitting if _ill_health(state, device) < _BROKEN}
    earlier = [ids for ids in (saved, [device.id for device in last]) if sound.issuperset(ids)]
    for kept in (*earlier, in_use):
        is_whole = kept and len(kept) == request.count and all(id_ in by_id for id_ in kept)
        if is_whole and (chosen := _first_allowed(state, iter([[by_id[id_] for id_ in kept or ()]]))):
            return chosen
    fitting.sort(key=lambda device: _rank(state, device, claims))
    # Health comes before the vendor's advice on sets, too.
    for worst in sorted({_ill_health(state, device) for device in fitting}):
        well_enough = [device for device in fitting if _ill_health(state, device) <= worst]
        if chosen := _first_allowed(state, _sets(well_enough, request.count)):
            return chosen
    lines: list[Message] = [f"{device.id}: {_use(state, device, claims)}" for device in allocated]
    lines += [f.with_advice for f in state.report.findings if f.severity == "error"]
    if any(device.id in claims for device in allocated):
        lines.append(_HOW_LONG_PINS_LAST if current_host() == "run" else _TO_RELEASE)
    if state.runtime is not None:
        problem = str(_too_late(state, request))
    elif len(fitting) >= request.count:
        problem = (
            f"{listed(by_id)} could be used, but {state.vendor.title} allows no set of {request.count} there."
        )
    else:
        problem = _too_few(request, len(fitting))
    return NotEnoughFree(len(fitting), (problem, *lines))


def _too_few(request: AutoRequest, fitting: int) -> str:
    how_many = f"only {fitting}" if fitting else "none"
    if request.room:
        shortage = "have that much" if fitting > 1 else "has that much"
    else:
        shortage = "are free" if fitting > 1 else "is free"
    return f"You asked for {request}, but {how_many} {shortage}."


def _ill_health(state: VendorState, device: Device) -> int:
    return max((_BROKEN if f.severity == "error" else _AILING for f in state.faults_of(device)), default=0)


def _rank(state: VendorState, device: Device, claims: Claims) -> tuple[int, int, bool, int]:
    """Lowest is best: by health, then load, then room."""
    is_busy = device.state != "free"
    load = device.utilization
    if load is None:
        load = 100 if is_busy else 0
    load += _LOAD_OF_A_CLAIM * len(claims.get(device.id, ()))
    return _ill_health(state, device), load // _LOAD_STEP, is_busy, -_available_bytes(state, device, claims)


def _check_possible(state: VendorState, request: AutoRequest, allocated: Sequence[Device]) -> None:
    if state.allocation.allowed is None:
        raise unclear_allocation(state)
    mask = ", ".join(f"{name}={value!r}" for name, value in state.launch.items() if value is not None)
    if mask and not state.allocation.allowed:
        raise PinError(
            f"You asked for {request}, but {this_kernel()} was given no device: it started with {mask}."
        )
    room = request.room
    large = [d for d in allocated if not room or room.share or _could_have(state, d, room.bytes)]
    if len(large) < request.count:
        has = listed(f"{device.id} ({size(device.memory.total)})" for device in allocated)
        raise PinError(
            f"You asked for {request}, which can never fit: {this_kernel()}'s allocation is {has}."
        )
    refusals = []
    for devices in _sets(large, request.count):
        try:
            plan = state.plan(state.in_runtime_order(devices))
        except PinError as error:
            log.swallowed()
            refusals.append(error)
            continue
        # The runtime's order is not among those tried, so compare sets.
        seen = state.runtime.visible if state.runtime else None
        if not is_too_late(state, plan) or set(seen or ()) == {device.id for device in devices}:
            return
    if state.runtime is not None:
        raise _too_late(state, request)
    # A device that does not answer cannot give what a pin needs of it, but may come back.
    if all(device.state != "unavailable" for device in large):
        raise refusals[0]


def _could_have(state: VendorState, device: Device, count: float) -> bool:
    """Whether it would have that much room when idle. A driver never gives up its own part."""
    memory = device.memory
    if memory.shared or memory.used is None or memory.free is None:
        return memory.total is None or memory.total >= count
    return memory.used + memory.free - state.readings[device.id].baseline >= count


def _too_late(state: VendorState, request: AutoRequest) -> PinError:
    return too_late(state, f"choose {request}", f"Restart {the_kernel()}, and run this line first.")


def _fits(state: VendorState, device: Device, request: AutoRequest, claims: Claims) -> bool:
    if device.state not in ("free", "busy"):
        return False
    reading = state.readings[device.id]
    holders = device.holders or ()
    in_use_here = state.runtime is not None and device.id in (state.runtime.visible or ())
    if may_be_ours(state, device):
        return True
    ours = [holder for holder in holders if is_this_kernel(holder)]
    if in_use_here and not device.exclusive:  # Its workers must not keep the first cell from running again.
        ours = [holder for holder in holders if holder.own]
    has_others = len(ours) < len(holders) or reading.has_unseen_holder
    is_free = (device.state == "free" or not has_others) and (in_use_here or device.id not in claims)
    if request.room is None:
        return is_free
    if device.memory.free is None:
        # With no figure for use, only a device that is one process's alone has a known room.
        return is_free and bool(device.exclusive) and (device.memory.total or -1) >= request.room.on(device)
    # A driver keeps a little of an idle device, which 100% cannot mean to ask for.
    kept = (
        reading.baseline + _DRIVERS_SHARE * (device.memory.total or 0)
        if is_free and request.room.share
        else 0
    )
    is_enough = _available_bytes(state, device, claims) + kept >= request.room.on(device)
    return is_enough and (is_free or not device.exclusive)


def may_be_ours(state: VendorState, device: Device) -> bool:
    """Whether a busy device may be held by this kernel's runtime, though no evidence has shown that."""
    if not state.readings[device.id].may_hide_us or any(map(is_held_here, state.devices)):
        return False
    in_use_here = state.runtime is not None and device.id in (state.runtime.visible or ())
    return in_use_here and device.state == "busy" and not any(h.name for h in device.holders or ())


def _available_bytes(state: VendorState, device: Device, claims: Claims) -> int:
    own = sum(h.memory or 0 for h in device.holders or () if is_this_kernel(h))
    return max((device.memory.free or 0) + own - _promised(state, device, claims).untaken, 0)


def _sets(ranked: Sequence[Device], count: int) -> Iterator[Sequence[Device]]:
    """The best sets first. Neighbours come last for a vendor that allows nothing else, and are few."""
    in_line = sorted(ranked, key=_position)
    neighbours = (in_line[start : start + count] for start in range(len(in_line) - count + 1))
    best = (sorted(devices, key=_position) for devices in combinations(ranked, count))
    return chain(islice(best, _MOST_SETS), neighbours)


def _position(device: Device) -> tuple[int, int]:
    return device.index, int(device.id.partition(".")[2] or 0)


def _first_allowed(state: VendorState, sets: Iterator[Sequence[Device]]) -> tuple[Device, ...]:
    """The first set that the vendor advises, else the first that it allows."""
    allowed: tuple[Device, ...] = ()
    for devices in sets:
        ordered = state.in_runtime_order(devices)
        try:
            plan = checked_plan(state, ordered, force=False)
        except PinError:
            log.swallowed()
            continue
        if is_too_late(state, plan):
            continue
        if not plan.warnings:
            return ordered
        allowed = allowed or ordered
    return allowed


def _use(state: VendorState, device: Device, claims: Claims) -> str:
    parts = [{"unknown": "state unknown"}.get(device.state, device.state)]
    if who := held_by(state.readings[device.id]):
        parts.append(f"held by {who}")
    if is_held_here(device):
        parts.append(f"in use by {this_notebook()}")
    if children := children_on(device):
        parts.append(f"in use by {children}, which {this_notebook()} started")
    if device.id in claims:
        parts.append(f"pinned by {', '.join(claim.who for claim in claims[device.id])}")
    if device.memory.free is not None:
        parts.append(f"{size(device.memory.free)} free")
    if untaken := _promised(state, device, claims).untaken:
        parts.append(f"{size(untaken)} claimed but not yet in use")
    return ", ".join(parts)


def until_it_fits(
    attempt: Callable[[], PinResult | NotEnoughFree],
    request: AutoRequest,
    interval: float,
    about_holders: Callable[[], Sequence[Message]] = tuple,
) -> PinResult:
    """Nothing is changed or locked between attempts, so Interrupt leaves everything as it was."""
    began, width = time.monotonic(), 0
    try:
        result = attempt()
        while isinstance(result, NotEnoughFree):
            waited = time.monotonic() - began
            if waited >= request.wait:
                raise PinError(*result.messages, *about_holders(), _advice(request, result))
            line = (
                f"Waiting for {request}: {result.fitting} so far, {_clock(waited)} of {_clock(request.wait)}"
            )
            # Only the first line, since who holds what changes all the time.
            shown = f"\r{line:{width}}" if width else as_text([*result.messages, *about_holders(), line])
            print(shown, end="", flush=True)
            width = max(width, len(line))
            time.sleep(min(interval, request.wait - waited))
            try:
                result = attempt()
            except PinError as error:  # What could fit at first still can: a driver's fault may pass.
                log.swallowed()
                result = NotEnoughFree(0, error.messages)
        return result
    finally:
        if width:
            print()


def _advice(request: AutoRequest, result: NotEnoughFree) -> str:
    if request.wait:
        return f"Gave up after {_clock(request.wait)}."
    if request.room or not result.lacks_room:
        return "Add --wait 10m to wait."
    return "Add --wait 10m to wait, or --min-free 20GB to share a device that has room."


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
