"""Brings back the pins that were saved before a restart."""

from __future__ import annotations

from collections.abc import Sequence

from accel_widget import log
from accel_widget.model import Finding, PinError
from accel_widget.session.choices import Choices
from accel_widget.session.pins import Pins, Target, no_device_error
from accel_widget.session.record import Saved
from accel_widget.session.reply import Reply
from accel_widget.session.standing import Standing
from accel_widget.vendors.contract import Report
from accel_widget.wording import listed


def restore(pins: Pins, choices: Choices, reports: Sequence[Report]) -> Reply:
    lines, warnings = [], []
    with pins.lock:
        # Before any is restored, since one vendor's pin can write a variable that another reads.
        edited = {name: s.set_since_launch for name, s in pins.fresh_standings(reports).items()}
        for saved in choices.store.own.saved:
            standing = pins.fresh_standings(reports).get(saved.vendor)
            if standing and standing.record:
                continue
            try:
                if edited.get(saved.vendor):
                    raise PinError(
                        f"{' and '.join(edited[saved.vendor])} has been set since the kernel's launch."
                    )
                target = _target(saved, standing)
                force = saved.force or _was_allocated(saved, target.standing)
                outcome = pins.apply(target, reports, force=force, origin="restored", lasting=True)
            except PinError as error:
                log.swallowed()
                message = (
                    f"The saved pin of {listed(mark.id for mark in saved.devices)} was not restored. {error}"
                )
                fix = "Pin again, or run %accel unpin to forget it."
                choices.unrestored[saved.vendor] = Finding("mask.not-restored", "warning", message, fix)
                warnings.append(f"{message} {_really_visible(standing)} {fix}")
            else:
                lines.append(f"Restored the pin from before the restart. {outcome.reply.lines[0]}")
                warnings += [*outcome.reply.warnings, *choices.warnings_about(target)]
        if lines or warnings:
            choices.note(reports, {})
    return Reply(tuple(lines), tuple(warnings))


def _was_allocated(saved: Saved, standing: Standing) -> bool:
    """A lost GPU makes a numbered mask unclear, but this same mask was clear when the pin was saved."""
    return standing.allocation.allowed is None and saved.launch == standing.launch_values


def _target(saved: Saved, standing: Standing | None) -> Target:
    if standing is None:
        raise PinError("This machine no longer has such a device.")
    if standing.layout != saved.layout:
        names = sorted({*standing.layout, *saved.layout})
        then = " and ".join(f"{n}={saved.layout[n]!r}" if n in saved.layout else f"{n} unset" for n in names)
        raise PinError(f"It was made with {then}, which must be so before the extension loads.")
    if saved.devices and not standing.devices:
        raise no_device_error([standing.report])
    devices = []
    for mark in saved.devices:
        if (device := mark.find(standing.devices)) is None:
            # One that does not answer cannot say who it is.
            there = standing.readings.get(mark.id.partition(".")[0])
            if there and there.device.state == "unavailable" and not there.split:
                raise PinError(standing.why_unavailable(there.device))
            raise PinError(f"The device that was {mark.id} is gone.")
        devices.append(device)
    return Target(standing, tuple(standing.vendor.in_runtime_order(devices, standing.report)), saved.claimed)


def _really_visible(standing: Standing | None) -> str:
    devices = standing.devices if standing else ()
    if standing and (not devices or any(device.visible is None for device in devices)):
        return "What this kernel sees cannot be told."
    return f"This kernel sees {listed(device.id for device in devices if device.visible)}."
