"""Step 2 of a pin: matches its words to this machine's devices. auto.py chooses free ones. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from accel_widget.model import Device, PinError
from accel_widget.pinning.check import unclear_allocation
from accel_widget.pinning.record import Room
from accel_widget.pinning.reply import PinResult, nothing_pinned
from accel_widget.pinning.request import SpellingError
from accel_widget.state import VendorState
from accel_widget.text.advice import Advice, accel, joined
from accel_widget.text.host import current_host, this_kernel
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed, with_fixes

_NUMBERS = re.compile(
    r"(?:(?P<prefix>[a-z]+):|(?P<gpu>gpu))?(?P<first>\d+)(?:\.(?P<slot>\d+)|-(?P<last>\d+))?"
)


class Choice(NamedTuple):
    """The devices of a pin, in the order in which the runtime will list them."""

    state: VendorState
    devices: tuple[Device, ...]
    # False for `pin all`, which prefers no device to another.
    claimed: bool = True
    is_auto: bool = False
    # What `--min-free` asked of each device.
    rooms: tuple[Room, ...] = ()

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(device.id for device in self.devices)


def choose_named(words: Sequence[str], states: Mapping[str, VendorState]) -> Choice | PinResult:
    """The devices, or the result where the words ask for nothing to be done."""
    reports = [state.report for state in states.values()]
    devices = [device for state in states.values() for device in state.devices]
    if not devices and (result := _without_devices(words, reports)):
        return result
    vendor, named = select(words, devices, list(states), passed_over(reports))
    state = states[vendor]
    if named is not None:
        return Choice(state, state.in_runtime_order(named))
    if not state.vendor.variables:
        return nothing_pinned(f"{state.vendor.title} has no mask, so all its devices are always visible.")
    return Choice(state, state.in_runtime_order(_whole_allocation(state)), claimed=False)


def _whole_allocation(state: VendorState) -> tuple[Device, ...]:
    """What `all` means. Its order is not the user's choice, so a started runtime's order wins."""
    if state.allocation.allowed is None:
        raise unclear_allocation(state)
    by_id = {device.id: device for device in state.devices}
    ids = state.allocation.allowed
    if not ids or not set(ids) <= set(by_id):
        raise PinError(
            Advice(
                f"{this_kernel().capitalize()}'s allocation is empty, or a device of it is gone. To see why:",
                accel("info"),
            )
        )
    if state.runtime and state.runtime.visible and set(state.runtime.visible) == set(ids):
        ids = state.runtime.visible
    return tuple(by_id[id_] for id_ in ids)


def no_device_error(reports: Sequence[DriverReport]) -> PinError:
    causes = with_fixes(finding for report in reports for finding in report.findings)
    return PinError(*joined("No device can be pinned.", *causes))


def _without_devices(words: Sequence[str], reports: Sequence[DriverReport]) -> PinResult | None:
    """None if there is still a variable to write: `none` can hide what a broken driver does not list."""
    keyword = " ".join(words).lower()
    if reports and keyword.rpartition(":")[2] == "none":
        return None
    if reports:
        raise no_device_error(reports)
    if keyword not in ("all", "none"):
        raise PinError(f"There is no device {words[0]!r}: this machine has no accelerator.")
    return nothing_pinned("This machine has no accelerator, so there is nothing to pin.")


def passed_over(reports: Sequence[DriverReport]) -> frozenset[str]:
    """The integrated GPUs, if there is any other accelerator. One whose driver has failed counts."""
    readings = [reading for report in reports for reading in report.readings]
    has_other = any(not reading.integrated for reading in readings) or any(map(_has_failed, reports))
    return frozenset(reading.device.id for reading in readings if reading.integrated and has_other)


def _has_failed(report: DriverReport) -> bool:
    return not report.readings and any(finding.severity == "error" for finding in report.findings)


def auto_vendor(named: str | None, states: Sequence[VendorState]) -> str:
    devices = [device for state in states for device in state.devices]
    if named:
        if all(state.vendor.name != named for state in states):
            raise PinError(f"There is no {named} device. {_valid(devices)}")
        return named
    skipped = passed_over([state.report for state in states])
    meant = [device for device in devices if device.id not in skipped]
    vendors = _vendors([d for d in meant if d.allocated is not False]) or _vendors(meant)
    failed = [state.vendor.name for state in states if not state.devices]
    return _one_vendor("auto", vendors or failed[:1], devices)


def _vendors(devices: Sequence[Device]) -> list[str]:
    return list(dict.fromkeys(device.vendor for device in devices))


def select(
    words: Sequence[str], devices: Sequence[Device], vendors: Sequence[str], skipped: Collection[str] = ()
) -> tuple[str, tuple[Device, ...] | None]:
    """The vendor, and its devices or None for the whole allocation.

    `devices` must carry their torch names; `vendors` are those that have a probe.
    The ids in `skipped` are reached only by naming their vendor.
    """
    found = _vendors([device for device in devices if device.id not in skipped])
    found = found or [vendor for vendor in vendors if vendor not in _vendors(devices)]
    named = [vendor for vendor in vendors if any(word.lower().startswith(f"{vendor}:") for word in words)]
    for word in words:
        prefix, _, keyword = word.lower().rpartition(":")
        if keyword in ("all", "none", "auto") and prefix in ("", *vendors):
            if len(words) > 1:
                raise SpellingError(f"{word} cannot be combined with other devices.")
            return _one_vendor(word, named or found, devices), None if keyword == "all" else ()
    _refuse_torch_names([word.lower() for word in words], devices)
    chosen = [device for word in words for device in _match(word, devices, named or found)]
    for position, device in enumerate(chosen):
        if device.id in skipped and not named and all(_NUMBERS.fullmatch(word.lower()) for word in words):
            raise PinError(
                f"{device.id} is an integrated GPU, which only its full id names. {_valid(devices)}"
            )
        if device.vendor != chosen[0].vendor:
            raise PinError(
                f"A pin names one vendor's devices. Pin {chosen[0].id} and {device.id} on two lines."
            )
        if device in chosen[:position]:
            raise PinError(f"{device.id} is named twice. Name each device once.")
    return chosen[0].vendor, tuple(chosen)


def _one_vendor(word: str, vendors: Sequence[str], devices: Sequence[Device]) -> str:
    if len(vendors) > 1:
        options = " or ".join(f"{vendor}:{word}" for vendor in vendors)
        raise PinError(f"{word!r} fits more than one vendor here. Write {options}. {_valid(devices)}")
    return vendors[0]


def _match(word: str, devices: Sequence[Device], vendors: Sequence[str]) -> list[Device]:
    lower = word.lower()
    numbers = _NUMBERS.fullmatch(lower)
    # Eight digits are a UUID's first group, never an index.
    if not numbers or len(numbers["first"]) >= 8:
        return [_by_uuid(word, devices)]
    if numbers["gpu"] or numbers["prefix"] == "gpu":
        vendors = [vendor for vendor in vendors if VENDORS[vendor].is_gpu] or vendors
    elif numbers["prefix"]:
        vendors = [numbers["prefix"]]
    vendor = _one_vendor(lower.removeprefix("gpu").lstrip(":"), vendors, devices)
    first = int(numbers["first"])
    last = int(numbers["last"] or numbers["first"])
    if last < first:
        raise SpellingError(f"The range {word} runs backwards. Write {last}-{first}, or list the devices.")
    by_id = {device.id: device for device in devices}
    slot = f".{int(numbers['slot'])}" if numbers["slot"] else ""
    matched = []
    for index in range(first, last + 1):
        id_ = f"{vendor}:{index}{slot}"
        # A card that is listed only as its tiles stands for them all.
        found = [by_id[id_]] if id_ in by_id else [device for device in devices if device.parent == id_]
        if not found:
            raise PinError(f"There is no device {id_}. {_valid(devices)}")
        matched += found
    return matched


def _by_uuid(word: str, devices: Sequence[Device]) -> Device:
    lower = word.lower()
    matches = [
        device
        for device in devices
        if (uuid := (device.uuid or "").lower())
        and len(lower) >= 4
        and (uuid.startswith(lower) or re.sub(r"^[a-z]+-", "", uuid).startswith(lower))
    ]
    if len(matches) > 1:
        raise PinError(
            f"{word!r} begins the UUIDs of {listed(d.id for d in matches)}. Give more of it, or an id."
        )
    if lower == "cpu":
        raise PinError(
            Advice("The CPU cannot be pinned. To hide the accelerators from your code:", accel("pin", "none"))
        )
    if not matches:
        variable = ""
        if word.isidentifier() and current_host() == "ipython":
            variable = f" For a variable, write {{{word}}}."
        raise PinError(f"There is no device {word!r}. {_valid(devices)}{variable}")
    return matches[0]


def _refuse_torch_names(words: Sequence[str], devices: Sequence[Device]) -> None:
    names = {word: name for word in words if (name := _torch_name(word))}
    if not names:
        return
    meant = [[d.id for d in devices if _torch_name(d.torch_device or "") == name] for name in names.values()]
    advice = Advice(_valid(devices))
    if all(len(ids) == 1 for ids in meant):
        ids = {word: ids[0] for word, ids in zip(names, meant, strict=True)}
        advice = Advice(
            "Right now this would be:", accel("pin", ",".join(ids.get(word, word) for word in words))
        )
    raise PinError(advice.after(f"{next(iter(names))} is a torch name, and those shift with each pin."))


def _torch_name(word: str) -> str | None:
    for vendor in VENDORS.values():
        if match := re.fullmatch(rf"{vendor.torch_type}:?(\d*)", word):
            return f"{vendor.torch_type}:{int(match[1] or 0)}"
    return None


def _valid(devices: Sequence[Device]) -> str:
    return f"The ids on this machine are: {listed(device.id for device in devices)}."
