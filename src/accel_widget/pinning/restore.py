"""Brings back the pins that were saved before a restart."""

from __future__ import annotations

from collections.abc import Sequence

from accel_widget import log
from accel_widget.model import Finding, PinError
from accel_widget.pinning.check import checked_plan, is_too_late, too_late_to_pin
from accel_widget.pinning.choose import Choice, no_device_error
from accel_widget.pinning.pins import Pins
from accel_widget.pinning.record import SavedPin
from accel_widget.state import VendorState
from accel_widget.text.advice import Advice, accel, as_advice, joined
from accel_widget.text.host import this_kernel
from accel_widget.text.outside import outside, quoted
from accel_widget.text.reply import Reply
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed

_FORGET = Advice("Pin again, or forget it:", accel("unpin"))
_TRIED_AGAIN = "It is tried again before each cell, until your code uses a device."


class _AwayError(PinError):
    """A device is missing or does not answer, and may come back."""


def restore(pins: Pins, reports: Sequence[DriverReport]) -> Reply:
    """It can be called again for those that are `awaited`, and then says only what is new."""
    replies = []
    with pins.active.lock:
        # Before any is restored, since one vendor's pin can write a variable that another reads.
        edited = {name: state.set_since_launch for name, state in pins.active.update(reports).items()}
        pins.saved.awaited &= {saved.vendor for saved in pins.store.own.saved}
        given_up = pins.saved.unrestored.keys() - pins.saved.awaited
        for saved in pins.store.own.saved:
            state = pins.active.update(reports).get(saved.vendor)
            if saved.vendor in given_up or (state and state.active_pin):
                continue
            try:
                if names := edited.get(saved.vendor):
                    raise PinError(f"{' and '.join(names)} has been set since {this_kernel()}'s launch.")
                replies.append(_apply(pins, saved, state, reports))
            except PinError as error:
                log.swallowed()
                replies.append(_not_restored(pins, saved, state, error))
        lines = tuple(line for reply in replies for line in reply.lines)
        warnings = tuple(warning for reply in replies for warning in reply.warnings)
        if lines or warnings:
            pins.write_claims(reports)
    return Reply(lines, warnings)


def _apply(pins: Pins, saved: SavedPin, state: VendorState | None, reports: Sequence[DriverReport]) -> Reply:
    choice = _choose(saved, state)
    force = saved.force or _was_allocated(saved, choice.state)
    try:
        plan = checked_plan(choice.state, choice.devices, force=force)
    except PinError as error:
        # A device that does not answer, in the pin or not, can leave the numbering in doubt.
        if any(reading.is_down and not reading.split for reading in choice.state.report.readings):
            raise _AwayError(*error.messages) from None
        raise
    if is_too_late(choice.state, plan):
        raise too_late_to_pin(choice.state, choice.devices)
    reply = pins.active.apply(choice, plan, reports, "restored", is_saved=True).reply
    pins.saved.stop_restoring(saved.vendor)
    line = as_advice(reply.lines[0]).after("Restored the pin from before the restart.")
    return Reply((line,), (*reply.warnings, *pins.warnings_about(choice)))


def _not_restored(pins: Pins, saved: SavedPin, state: VendorState | None, error: PinError) -> Reply:
    failure = f"The saved pin of {saved} was not restored."
    was_awaited = saved.vendor in pins.saved.awaited
    if isinstance(error, _AwayError) and not (state and state.runtime):
        pins.saved.awaited.add(saved.vendor)
        # Without the cause, which may pass while the notice stands. A fault has a finding of its own.
        message = f"{failure} A device was away at the last try. {_TRIED_AGAIN}"
        warning = joined(failure, *error.messages, _really_visible(state), _TRIED_AGAIN, _FORGET)
    else:
        pins.saved.awaited.discard(saved.vendor)
        message = f"{failure} {_reason(error)}"
        warning = joined(failure, *error.messages, _really_visible(state), _FORGET)
    pins.saved.unrestored[saved.vendor] = Finding("mask.not-restored", "warning", message, _FORGET)
    if was_awaited and saved.vendor in pins.saved.awaited:
        return Reply(())
    return Reply((), warning)


def _reason(error: PinError) -> str:
    """For a finding's message, which has no commands. The cause has a finding of its own, with its fix.

    A refusal is written for the user's eyes, and can quote a mask. So all of it counts as outside text.
    """
    return outside(as_advice(error.messages[0]).sentence)


def _was_allocated(saved: SavedPin, state: VendorState) -> bool:
    """A lost GPU makes a numbered mask unclear, but this same mask was clear when the pin was saved."""
    return state.allocation.allowed is None and saved.launch == state.launch_values


def _choose(saved: SavedPin, state: VendorState | None) -> Choice:
    if state is None:
        raise _AwayError("This machine no longer has such a device.")
    if state.layout != saved.layout:
        names = sorted({*state.layout, *saved.layout})
        then = " and ".join(
            f"{n}={quoted(saved.layout[n])}" if n in saved.layout else f"{n} unset" for n in names
        )
        raise PinError(f"It was made with {then}, which must be so before the extension loads.")
    if saved.devices and not state.devices:
        raise _AwayError(*no_device_error([state.report]).messages)
    devices = []
    for identity in saved.devices:
        if (device := identity.find(state.devices)) is None:
            # One that does not answer cannot say who it is.
            there = state.readings.get(identity.id.partition(".")[0])
            if there and there.device.state == "unavailable" and not there.split:
                raise _AwayError(*state.why_unavailable(there.device))
            raise _AwayError(f"The device that was {identity.id} is gone.")
        devices.append(device)
    return Choice(state, state.in_runtime_order(devices), saved.claimed)


def _really_visible(state: VendorState | None) -> str:
    devices = state.devices if state else ()
    if state and (not devices or any(device.visible is None for device in devices)):
        return f"What {this_kernel()} sees cannot be told."
    return f"{this_kernel().capitalize()} sees {listed(device.id for device in devices if device.visible)}."
