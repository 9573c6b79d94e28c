"""Runs all the checks. Whatever needs a vendor's tool or runtime happens in a throwaway process."""

from __future__ import annotations

import os
import platform
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from accel_widget.doctor import redaction, trial
from accel_widget.doctor.verify import throwaway
from accel_widget.doctor.verify.check import Check
from accel_widget.model import printable
from accel_widget.session.kernel import session
from accel_widget.session.launch import launch_environment
from accel_widget.session.machine import Status
from accel_widget.software import packages
from accel_widget.vendors import VENDORS, system
from accel_widget.vendors.contract import Report

# With these, torch has no cache to show, or fills the device before it refuses a request that is too large.
_ALLOCATOR_SETTINGS = re.compile(r"PYTORCH_(\w+_)?ALLOC_CONF|PYTORCH_NO_\w+_MEMORY_CACHING")


def verify(tell: Callable[[Check], None]) -> None:
    """`tell` gets each check as it ends, fit to be made public."""
    status = session().status(patient=True)
    masks = [value for s in status.standings for value in (*s.launch.values(), *s.mask.values()) if value]
    secrets = redaction.secrets(status.snapshot, os.environ, masks)

    def publish(check: Check) -> None:
        quote = redaction.redact(trial.shortened(check.quote), secrets)
        tell(replace(check, detail=printable(f"{check.detail} {quote}".strip()), quote=""))

    # A vendor's library can be installed on a machine that has none of its devices.
    reports = [
        r for r in status.survey.reports if r.readings or any(f.severity != "info" for f in r.findings)
    ]
    publish(_machine(has_accelerator=bool(reports)))
    at_launch = _environment(status)
    for report in reports:
        for check in _driver(report):
            publish(check)
        if report.readings:
            vendor = VENDORS[report.vendor]
            settings = {name: getattr(session().settings, name) for name in ("timeout", *vendor.settings)}
            # Some tools obey a mask. The layout stays, since it decides our ids.
            hiding = set(vendor.variables) - set(vendor.layout_variables)
            unmasked = {name: value for name, value in at_launch.items() if name not in hiding}
            throwaway.run("figures", vendor.name, settings, unmasked, publish)
            throwaway.run("pin", vendor.name, settings, at_launch, publish)


def _environment(status: Status) -> Mapping[str, str]:
    """Without this kernel's pin, so that the throwaway process has the same allocation."""
    launch = launch_environment()
    # These two decide where the claims of the user's kernels are found.
    variables = {**os.environ, **{name: launch.get(name) for name in ("TMPDIR", "TEMP")}}
    for standing in status.standings:
        variables.update(standing.launch)
    return {n: v for n, v in variables.items() if v is not None and not _ALLOCATOR_SETTINGS.fullmatch(n)}


def _machine(*, has_accelerator: bool) -> Check:
    # A kernel that was built by hand has its builder's words after the number.
    release = ".".join(map(str, packages.release(platform.release())))
    versions = (
        f"accel-widget {packages.version('accel-widget') or '(not installed)'}, "
        f"Python {platform.python_version()}, {platform.system()} {release} {platform.machine()}"
        f"{', in a container' if system.in_pid_namespace() else ''}."
    )
    if has_accelerator:
        return Check("machine", None, "pass", versions)
    return Check("machine", None, "skip", f"This machine has no accelerator. {versions}")


def _driver(report: Report) -> Iterator[Check]:
    title = VENDORS[report.vendor].title
    usable = [r.device.id for r in report.readings if r.split or r.device.state != "unavailable"]
    # An error on a device that still works, such as ECC's, is the hardware's and not the driver's.
    faults = [f for f in report.findings if f.severity == "error" and f.device not in usable]
    for fault in faults:
        yield Check("driver", fault.device, "fail", f"{title} has the error {fault.code}:", fault.message)
    codes = ", ".join(dict.fromkeys(f.code for f in report.findings if f not in faults))
    findings = f" Findings: {codes}." if codes else ""
    if usable:
        names = Counter(device.name or "unknown model" for device in report.devices)
        listed = ", ".join(f"{count} × {name}" for name, count in names.items())
        versions = f" Versions: {', '.join(report.versions)}." if report.versions else ""
        yield Check("driver", None, "pass", f"{title} lists {listed}.{versions}{findings}")
    elif not faults:
        yield Check("driver", None, "skip", f"{title} lists no device that can be used.{findings}")
