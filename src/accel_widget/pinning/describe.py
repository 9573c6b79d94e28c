"""Works out what this kernel sees of one vendor's devices, and whether its pin still holds. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from accel_widget.model import Device, Finding, changed
from accel_widget.state import ActivePin, StartedRuntime, VendorState
from accel_widget.text.advice import Action, Advice, Message, accel
from accel_widget.text.host import in_the_first_cell, the_kernel, this_kernel
from accel_widget.vendors import Vendor
from accel_widget.vendors.pinning import Mask, Visibility
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed


def describe(
    vendor: Vendor,
    report: DriverReport,
    *,
    launch: Mask,
    mask: Mask,
    unpinned: Mask,
    allocation: Visibility,
    current: Visibility,
    runtime: StartedRuntime | None,
    active_pin: ActivePin | None,
    in_torch: bool,
) -> VendorState:
    readings = {reading.device.id: reading for reading in report.readings}
    pin = active_pin.devices if active_pin and _holds(active_pin, runtime, mask, current, report) else None
    state = VendorState(
        vendor,
        report,
        launch,
        mask,
        unpinned,
        allocation,
        current,
        runtime,
        active_pin,
        pin,
        in_torch,
        readings,
        (),
        (),
    )
    state = state._replace(devices=_devices(state))
    return state._replace(findings=tuple(_findings(state)))


def _holds(
    pin: ActivePin, runtime: StartedRuntime | None, mask: Mask, current: Visibility, report: DriverReport
) -> bool:
    """A fault that only leaves a pin in doubt does not undo it."""
    if runtime is None:
        is_meant = current.allowed == pin.devices or _is_as_written(pin, mask)
        return is_meant and set(current.visible or ()) <= set(pin.devices)
    if runtime.visible is None:
        has_error = any(finding.severity == "error" for finding in report.findings)
        return has_error and not pin.after_start and _is_as_written(pin, runtime.mask or mask)
    return runtime.admits(Visibility(pin.devices, pin.devices))


def _is_as_written(pin: ActivePin | None, mask: Mask) -> bool:
    return pin is not None and all(pin.written[name] == mask[name] for name in mask)


def seen(state: VendorState) -> StartedRuntime | Visibility:
    """What this kernel's code sees. Where a fault leaves a pin's mask in doubt, what the pin meant."""
    found, pin = state.runtime or state.current, state.pin
    if found.visible is not None or pin is None or state.vendor.one_per_process:
        return found
    is_whole = all(id_ in state.readings and state.readings[id_].device.state != "unavailable" for id_ in pin)
    return Visibility(pin, pin, ordered=is_whole)


def _devices(state: VendorState) -> tuple[Device, ...]:
    found, listed_devices = seen(state), state.report.devices
    allowed, visible = state.allocation.allowed, found.visible
    if allowed is not None:
        allowed += tuple(d.parent for d in listed_devices if d.parent and d.id in allowed)
    mask = (state.runtime and state.runtime.mask) or state.mask
    names = state.torch_names(visible, mask) if visible and found.ordered else {}
    unmasked = not state.launch_values
    return tuple(
        changed(
            device,
            allocated=unmasked or (None if allowed is None else device.id in allowed),
            visible=None if visible is None else device.id in visible,
            pinned=device.id in (state.pin or ()),
            torch_device=names.get(device.id),
        )
        for device in listed_devices
    )


def _findings(state: VendorState) -> list[Finding]:
    found = list(state.report.findings)
    if not state.report.readings:
        return found
    # A runtime that has started on its pin keeps it, whatever the mask has come to mean.
    is_kept = state.pin and state.runtime and state.runtime.visible and state.current.visible is None
    if state.pin != () and not is_kept:  # Hiding everything is no fault where it was asked for.
        found += [_about_our_mask(finding, state) for finding in state.current.findings]
    if state.allocation.allowed is None:
        found += [finding for finding in state.allocation.findings if finding not in found]
    if state.runtime is not None:
        message = f"{_has_started(state)} in {this_kernel()}."
        fix = "A different pin needs a restart."
        found.append(Finding(f"{state.vendor.name}.runtime-started", "info", message, fix))
    return [*found, *_discrepancies(state)]


def _about_our_mask(finding: Finding, state: VendorState) -> Finding:
    """The vendor's fix is to correct the variable, which for a pin's own value means pinning again."""
    if not state.pin or not _is_as_written(state.active_pin, state.mask) or state.current.visible is not None:
        return finding
    pinned = [device for id_ in state.pin for device in state.devices if device.id == id_]
    if any(device.state == "unavailable" for device in pinned):
        return replace(finding, advice=Advice("Pin a device that works."))
    return replace(finding, advice=Advice("To be sure of your devices, pin them again:", pin_action(pinned)))


def _discrepancies(state: VendorState) -> Iterator[Finding]:
    """Where the pin, the variables and the runtime have come apart."""
    expected = state.active_pin.written if state.active_pin else state.launch
    edited = " and ".join(name for name in state.mask if state.mask[name] != expected[name])
    if state.active_pin is not None and state.pin is None:
        broken = f"The pin of {listed(state.active_pin.devices)} does not hold"
        if state.runtime is not None:
            fix: Message = f"Restart {the_kernel()}, pin {in_the_first_cell()}, and follow the pin's reply."
            yield Finding("mask.pin-broken", "error", f"{broken}: {_keeps(state)}.", fix)
        else:
            cause = f"{edited} was changed" if edited else "the driver now numbers its devices otherwise"
            fix = Advice("Pin again, or undo the pin:", accel("unpin"))
            yield Finding("mask.pin-broken", "warning", f"{broken}: {cause}.", fix)
    elif (
        edited
        and state.runtime
        and state.runtime.visible is not None
        and not state.runtime.admits(state.current)
    ):
        yield Finding(
            "mask.changed-after-start",
            "warning",
            f"{edited} was changed after the start, but {_keeps(state)}.",
            f"Only commands that it launches follow the new value. Restart {the_kernel()} to apply it.",
        )


def _keeps(state: VendorState) -> str:
    if state.runtime and not state.runtime.certain:
        return f"{this_kernel()} would then never see one"
    visible = state.runtime.visible if state.runtime else None
    return (
        f"what {this_kernel()} sees cannot be told"
        if visible is None
        else f"{this_kernel()} keeps {listed(visible)}"
    )


def why_too_late(state: VendorState) -> str:
    """As a sentence without its full stop."""
    return f"{_has_started(state)}, and {_keeps(state)}"


def _has_started(state: VendorState) -> str:
    verb = (
        "has started"
        if state.runtime and state.runtime.certain
        else "may have started with no device visible"
    )
    return f"{state.vendor.pinning.runtime_name} {verb}"


def pin_action(chosen: Sequence[Device]) -> Action:
    ids = ",".join(device.id for device in chosen) or "none"
    return accel("pin", ids, force=not all(device.allocated for device in chosen))
