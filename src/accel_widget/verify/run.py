"""Runs all the checks. Whatever needs a vendor's tool or runtime happens in a throwaway process."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from accel_widget.doctor import redaction, throwaway
from accel_widget.doctor.report import operating_system
from accel_widget.model import printable
from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.system import packages
from accel_widget.system.processes import launch_environment
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.verify import tasks
from accel_widget.verify.trial import Check
from accel_widget.wording import counted

# With these, torch has no cache to show, or fills the device before it refuses a request that is too large.
_ALLOCATOR_SETTINGS = re.compile(r"PYTORCH_(\w+_)?ALLOC_CONF|PYTORCH_NO_\w+_MEMORY_CACHING")


def verify(tell: Callable[[Check], None]) -> None:
    """`tell` gets each check as it ends, fit to be made public."""
    machine = session().refresh(patient=True)
    masks = [value for s in machine.vendors for value in (*s.launch.values(), *s.mask.values()) if value]
    secrets = redaction.secrets(machine.snapshot, os.environ, masks)

    def publish(check: Check) -> None:
        quote = redaction.redact(throwaway.shortened(check.quote), secrets)
        tell(replace(check, detail=printable(f"{check.detail} {quote}".strip()), quote=""))

    # A vendor's library can be installed on a machine that has none of its devices.
    reports = [r for r in machine.probes.reports if r.readings or r.has_fault]
    version = packages.version("accel-widget") or "(not installed)"
    versions = f"accel-widget {version}, Python {platform.python_version()}, {operating_system()}."
    if reports:
        publish(Check("machine", None, "pass", versions))
    else:
        publish(Check("machine", None, "skip", f"This machine has no accelerator. {versions}"))
    at_launch = _environment(machine)
    for report in reports:
        for check in _driver(report):
            publish(check)
        if report.readings:
            vendor = VENDORS[report.vendor]
            # Some tools obey a mask. The layout stays, since it decides our ids.
            hiding = set(vendor.variables) - set(vendor.layout_variables)
            unmasked = {name: value for name, value in at_launch.items() if name not in hiding}
            tasks.run("figures", vendor.name, unmasked, publish)
            tasks.run("pin", vendor.name, at_launch, publish)


def _environment(machine: MachineState) -> Mapping[str, str]:
    """Without this kernel's pin, so that the throwaway process has the same allocation."""
    launch = launch_environment()
    # These two decide where the claims of the user's kernels are found.
    variables = {**os.environ, **{name: launch.get(name) for name in ("TMPDIR", "TEMP")}}
    for state in machine.vendors:
        variables.update(state.launch)
    return {n: v for n, v in variables.items() if v is not None and not _ALLOCATOR_SETTINGS.fullmatch(n)}


def _driver(report: DriverReport) -> Iterator[Check]:
    title = VENDORS[report.vendor].title
    usable = [r.device.id for r in report.readings if r.split or r.device.state != "unavailable"]
    # An error on a device that still works, such as ECC's, is the hardware's and not the driver's.
    faults = [f for f in report.findings if f.severity == "error" and f.device not in usable]
    for fault in faults:
        yield Check("driver", fault.device, "fail", f"{title} has the error {fault.code}:", fault.message)
    codes = ", ".join(dict.fromkeys(f.code for f in report.findings if f not in faults))
    findings = f" Findings: {codes}." if codes else ""
    if usable:
        names = ", ".join(counted(device.name or "unknown model" for device in report.devices))
        versions = f" Versions: {', '.join(report.versions)}." if report.versions else ""
        yield Check("driver", None, "pass", f"{title} lists {names}.{versions}{findings}")
    elif not faults:
        yield Check("driver", None, "skip", f"{title} lists no device that can be used.{findings}")
