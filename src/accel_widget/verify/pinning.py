"""The checks of a pin: it takes a free device, the runtime gets that one, and then it is too late."""

from __future__ import annotations

import importlib
import os
from collections import Counter

from accel_widget import log
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.model import PinError
from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.vendors.readings import DeviceReading
from accel_widget.vendors.verification import FailedError, SkippedError
from accel_widget.verify.trial import TrialDevice
from accel_widget.wording import listed


def pin(trial: TrialDevice) -> str:
    if trial.verification.obstacle:
        raise SkippedError(trial.verification.obstacle)
    machine = trial.refresh()
    readings = [reading for reading in trial.report(machine).readings if not reading.split]
    obstacles = [_obstacle(reading, machine) for reading in readings]
    free = [reading for reading, obstacle in zip(readings, obstacles, strict=True) if obstacle is None]
    if not free:
        counts = ", ".join(f"{count} {obstacle}" for obstacle, count in Counter(obstacles).items())
        raise SkippedError(f"No {trial.vendor.title} device is free to use ({counts or 'none is listed'}).")
    troubled = {finding.device for finding in machine.snapshot.findings if finding.severity != "info"}
    # The last of the best, since a runtime that ignores a pin would take the first.
    chosen = min(reversed(free), key=lambda r: (r.integrated, r.device.id in troubled)).device.id
    made = session().pin(chosen).pin
    visible = [d.id for d in trial.refresh().snapshot.devices if d.vendor == trial.vendor.name and d.visible]
    if visible != [chosen]:
        raise FailedError(f"After a pin of {chosen}, the snapshot shows {listed(visible)} as visible.")
    trial.device, trial.torch_device = chosen, next(iter(made.torch_devices), "")
    return f"It is free, and was pinned with {listed(n for n, v in made.variables.items() if v is not None)}."


def _obstacle(reading: DeviceReading, machine: MachineState) -> str | None:
    """Why verify must keep off a device."""
    device = next(device for device in machine.snapshot.devices if device.id == reading.device.id)
    if not device.allocated:
        return "outside the allocation" if device.allocated is False else "in an unclear allocation"
    is_ours = bool(device.holders) and all(h.own for h in device.holders or ()) and device.state == "busy"
    if device.state != "free" and (not is_ours or reading.has_unseen_holder):
        return "in an unknown state" if device.state == "unknown" else device.state
    return "pinned by another kernel" if device.id in machine.claims else None


def framework(trial: TrialDevice) -> str:
    trial.need_device()
    if (build := torch_build()) is None:
        raise SkippedError("torch is not installed.")
    if not trial.vendor.software.works_with(build) or not trial.torch_device:
        raise SkippedError(f"torch {build.version} cannot use {trial.vendor.title} devices.")
    try:
        torch, *_ = [importlib.import_module(name) for name in ("torch", *trial.verification.torch_plugins)]
    except (Exception, SystemExit) as error:
        detail = f"torch {build.version} cannot be imported, which the doctor can explain:"
        raise SkippedError(detail, f"{type(error).__name__}: {error}") from None
    trial.torch = torch
    return f"torch {build.version} was imported after the pin."


def runtime(trial: TrialDevice) -> str:
    chosen = trial.need_device()
    name = trial.vendor.pinning.runtime_name
    # The import may have taken a minute, and a pin does not keep other users off.
    before = trial.refresh()
    if obstacle := _obstacle(trial.reading(before), before):
        raise SkippedError(f"The device is now {obstacle}, so it was left alone.")
    seen = trial.verification.start(trial.torch)
    if len(seen) != 1:
        raise FailedError(f"{name} sees {len(seen)} devices after a pin of one.")
    report = trial.report(before)
    if seen[0] is not None:
        possible = list(trial.verification.matches(seen[0], report))
    else:
        holding = [d.id for d in trial.report().devices if any(holder.own for holder in d.holders or ())]
        possible = holding or [device.id for device in report.devices]
    if chosen not in possible:
        raise FailedError(f"{name} got {' or '.join(possible) or 'a device that we do not list'} instead.")
    trial.is_started = True
    trial.may_allocate = not any(_obstacle(r, before) for r in report.readings if r.device.id in possible)
    if len(possible) > 1:
        raise SkippedError(f"{name} sees one device, but does not say which of {listed(possible)}.")
    return f"{name} started, and sees this device and no other."


def late_pin(trial: TrialDevice) -> str:
    chosen = trial.need_device()
    if not trial.is_started:
        raise SkippedError("The runtime did not start on the pinned device.")
    others = [r.device.id for r in trial.report().readings if r.device.id != chosen]
    for other in (*others, f"{trial.vendor.name}:none"):
        if _is_too_late(trial, other):
            if trial.may_allocate:
                session().pin(chosen)  # A pin of what the runtime has must still succeed.
            return f"After the start, a pin of {other} was refused and changed no variable."
    raise SkippedError("No other pin would be possible here even before the start.")


def _is_too_late(trial: TrialDevice, devices: str) -> bool:
    """False for a pin that is refused for another reason. A pin alone uses no device."""
    before = dict(os.environ)
    try:
        session().pin(devices, force=True)
    except PinError as error:
        log.swallowed()
        if dict(os.environ) != before:
            raise FailedError(f"A pin of {devices} was refused, yet changed a variable.") from None
        return "too late" in str(error).lower()
    trial.may_allocate = False  # The variables now name a device that may be busy.
    raise FailedError(f"After the start, a pin of {devices} was accepted, though it cannot take effect.")
