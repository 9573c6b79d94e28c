"""Step 3 of a pin: whether it would be true. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from accel_widget.model import Device, PinError
from accel_widget.pinning.describe import pin_action, why_too_late
from accel_widget.state import VendorState
from accel_widget.text.advice import Advice, Message, as_advice, joined
from accel_widget.text.host import in_the_first_cell, the_kernel, this_kernel
from accel_widget.vendors.pinning import PinPlan, Visibility
from accel_widget.wording import listed, with_fixes


def checked_plan(state: VendorState, chosen: Sequence[Device], *, force: bool) -> PinPlan:
    """The variables for a pin, or a PinError that says why it would not be true even in time."""
    ids = tuple(device.id for device in chosen)
    already_seen = state.runtime is not None and state.runtime.visible == ids
    for device in () if already_seen else chosen:
        _check_usable(state, device)
        if not force:
            check_allocated(state, device)
    plan = state.plan(chosen)
    if _under(state, plan).visible != ids:
        raise PinError(
            f"No value of {state.vendor.variables[0]} is sure to expose exactly {listed(ids)} here."
        )
    return plan


def _check_usable(state: VendorState, device: Device) -> None:
    if slices := [other.id for other in state.devices if other.parent == device.id]:
        raise PinError(f"{device.id} is split into slices. Pin one of them: {listed(slices)}.")
    if state.readings[device.id].is_down:
        raise PinError(*state.why_unavailable(device))


def check_allocated(state: VendorState, device: Device) -> None:
    if state.allocation.allowed is None:
        raise unclear_allocation(state)
    if not device.allocated:
        given = " ".join(f"{name}={value!r}" for name, value in state.launch_values.items())
        raise PinError(
            f"{device.id} is outside {this_kernel()}'s allocation: it was launched with {given}, which "
            f"allows {listed(state.allocation.allowed)}. If you may use {device.id} anyway, add --force."
        )


def unclear_allocation(state: VendorState) -> PinError:
    why = with_fixes(state.allocation.findings)
    anyway = "To pin anyway, name devices and add --force."
    return PinError(*joined(f"{this_kernel().capitalize()}'s allocation is unclear.", *why, anyway))


def is_too_late(state: VendorState, plan: PinPlan) -> bool:
    if (runtime := state.runtime) is None:
        return False
    # The same devices under other names are other parts of them, as with Neuron's cores.
    ids = runtime.visible or ()
    mask = {**state.mask, **plan.variables}
    is_renamed = state.torch_names(ids, mask) != state.torch_names(ids, runtime.mask or mask)
    return is_renamed or not runtime.admits(_under(state, plan))


def is_too_late_to_unpin(state: VendorState) -> bool:
    pin = state.active_pin
    return pin is not None and not pin.after_start and is_too_late(state, PinPlan(state.unpinned))


def too_late(state: VendorState, action: str, advice: Message) -> PinError:
    return PinError(as_advice(advice).after(f"Too late to {action}. {why_too_late(state)}."))


def too_late_to_pin(state: VendorState, chosen: Sequence[Device]) -> PinError:
    return too_late(
        state,
        f"pin {','.join(device.id for device in chosen) or 'none'}",
        Advice(
            f"Restart {the_kernel()}, and put this {in_the_first_cell()}, before any import or code "
            "that uses the devices:",
            pin_action(chosen),
        ),
    )


def _under(state: VendorState, plan: PinPlan) -> Visibility:
    return state.vendor.pinning.visibility({**state.mask, **plan.variables}, state.report)
