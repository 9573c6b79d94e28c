"""What a hang or a crash does to a vendor's report."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from accel_widget.model import Device, Finding, Memory, State
from accel_widget.system import installation
from accel_widget.text.advice import Advice, Message, setting
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import outside
from accel_widget.vendors import Vendor
from accel_widget.vendors.readings import DeviceReading, DriverReport

_FIRST_WAIT, _LONGEST_WAIT = 2.0, 60.0
_RETRIED = "It is tried again by itself; dmesg may say what is wrong."


class Cause(NamedTuple):
    """Why a probe gave no answer. Its finding says `subject`, the device and `what`, as one sentence."""

    kind: str
    what: str
    fix: Message
    # True where the driver was never reached, so that nothing is known to be wrong with the devices.
    is_ours: bool = False
    subject: str = "Reading "


def silence(seconds: float | None) -> Cause:
    limit = "time" if seconds is None else f"{seconds:.3g} s"
    fix = Advice(f"{_RETRIED} If it is only slow, allow more time:", setting("timeout", 30))
    return Cause("timeout", f"did not answer in {limit}", fix, subject="")


def crash(status: int | None) -> Cause:
    return Cause("probe-failed", "crashed" if status is None else f"crashed (status {status})", _RETRIED)


def no_start(error: OSError) -> Cause:
    fix = f"It is tried again by itself. If {this_kernel()} has run out of files or processes, release some."
    return Cause("probe-failed", f"could not start ({outside(error)})", fix, is_ours=True)


def own_failure(reason: str) -> Cause:
    if installation.has_changed():
        return UPGRADED
    fix = f"Restart {the_kernel()}. If that does not help, reinstall accel-widget with its dependencies."
    return Cause("probe-failed", f"failed ({outside(reason)})", fix, is_ours=True)


UPGRADED = Cause(
    "probe-failed",
    f"cannot run, since {installation.what_changed()}",
    f"Restart {the_kernel()}.",
    is_ours=True,
)
UNKILLABLE = Cause(
    "timeout",
    "is stuck, and cannot be killed",
    "It is not tried again until that ends. dmesg may say what is wrong; the machine may need a reboot.",
    subject="The process that reads ",
)


class Fault(NamedTuple):
    cause: Cause
    failures: int
    retry_at: float


def backed_off(earlier: Fault | None, cause: Cause, now: float) -> Fault:
    failures = earlier.failures if earlier else 0
    return Fault(cause, failures + 1, now + min(_FIRST_WAIT * 2 ** min(failures, 8), _LONGEST_WAIT))


def without_driver(vendor: Vendor, last: DriverReport, cause: Cause) -> DriverReport:
    readings = tuple(_blank(r, "unknown" if cause.is_ours else "unavailable") for r in last.readings)
    return replace(last, readings=readings, findings=(_finding(vendor, cause),))


def completed(
    vendor: Vendor, report: DriverReport, last: DriverReport, skipped: Mapping[int, Cause]
) -> DriverReport:
    """A device that no longer answers keeps its identity, and one that was left out gets its finding."""
    if not skipped and all(reading.device.state != "unavailable" for reading in report.readings):
        return report
    known = {device.id: device for device in last.devices}
    parents = {device.parent for device in report.devices}
    readings, findings = [], list(report.findings)
    for reading in report.readings:
        device = reading.device
        if device.state == "unavailable" and device.uuid is None and device.id in known:
            reading = replace(reading, device=_identity(known[device.id], "unavailable"))
        if cause := skipped.get(device.index):
            findings.append(_finding(vendor, cause, device.id))
        readings.append(reading)
        if device.state == "unavailable" and not reading.split and device.id not in parents:
            # Its slices can no longer be listed, yet one of them may be pinned.
            readings += [_blank(r, "unavailable") for r in last.readings if r.device.parent == device.id]
    return replace(report, readings=tuple(readings), findings=tuple(findings))


def awaiting(report: DriverReport, last: DriverReport, indices: Collection[int]) -> DriverReport:
    """Devices that may only be slow keep their place, with neither figures nor a fault."""
    earlier = [_blank(reading, "unknown") for reading in last.readings if reading.device.index in indices]
    current = [reading for reading in report.readings if reading.device.index not in indices]
    awaited = {device.id for device in report.devices if device.index in indices}
    return replace(
        report,
        readings=tuple(sorted(current + earlier, key=lambda reading: reading.device.index)),
        findings=tuple(finding for finding in report.findings if finding.device not in awaited),
    )


def _finding(vendor: Vendor, cause: Cause, device: str | None = None) -> Finding:
    whole = f"the {vendor.title} {'devices' if cause.is_ours else 'driver'}"
    if not cause.subject:
        whole = f"The {vendor.title} driver"
    message = f"{cause.subject}{device or whole} {cause.what}."
    return Finding(f"{vendor.name}.{cause.kind}", "error", message, cause.fix, device=device)


def _blank(reading: DeviceReading, state: State) -> DeviceReading:
    state = "unavailable" if reading.device.state == "unavailable" else state  # A known fault still holds.
    return replace(reading, device=_identity(reading.device, state), baseline=0, recovering=False)


def _identity(device: Device, state: State) -> Device:
    """Who a device is, without any figure that may since have changed."""
    figures: dict[str, Any] = dict.fromkeys(["utilization", "temperature", "power", "power_limit", "holders"])
    return replace(device, state=state, memory=Memory(), **figures)
