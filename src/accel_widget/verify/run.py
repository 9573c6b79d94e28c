"""Runs all the checks. Whatever needs a vendor's tool or runtime happens in a throwaway process."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from accel_widget import log
from accel_widget.doctor import redaction, throwaway
from accel_widget.doctor.report import operating_system
from accel_widget.model import plain
from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.system import packages
from accel_widget.system.processes import launch_environment
from accel_widget.system.tools import ToolError
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import NotPassedError, SkippedError
from accel_widget.verify import figures, memory, pinning, usage
from accel_widget.verify.trial import Check, TrialDevice
from accel_widget.wording import counted

# The checks on a free device, in order. To add one, add a line: a function that returns the detail of a pass,
# or raises FailedError or SkippedError.
ON_A_DEVICE: Mapping[str, Callable[[TrialDevice], str]] = {
    "pin": pinning.pin,
    "framework": pinning.framework,
    "runtime": pinning.runtime,
    "late-pin": pinning.late_pin,
    "gauge": memory.gauge,
    "holder": memory.holder,
    "split": memory.split,
    "out-of-memory": memory.out_of_memory,
    "free": memory.free,
    "peak": usage.peak,
    "energy": usage.energy,
}
# Seconds for one step. It grows with Accel.timeout, since a step waits for the driver several times.
DEADLINE = 60.0
_TIMEOUTS_IN_A_STEP = 12
# In deadlines. A first import of torch from a network disk can take most of a minute.
_LONGER = {"framework": 2}
# With these, torch has no cache to show, or fills the device before it refuses a request that is too large.
_ALLOCATOR_SETTINGS = re.compile(r"PYTORCH_(\w+_)?ALLOC_CONF|PYTORCH_NO_\w+_MEMORY_CACHING")


def run_checks(tell: Callable[[Check], None]) -> None:
    """`tell` gets each check as it ends, fit to be made public."""
    machine = session().refresh(wait_for_hung_driver=True)

    def publish(check: Check) -> None:
        quote = redaction.quote(throwaway.shortened(check.quote))
        tell(replace(check, detail=printable(f"{redaction.public(check.detail)} {quote}".strip()), quote=""))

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
            _run_apart("figures", vendor.name, unmasked, publish)
            _run_apart("pin", vendor.name, at_launch, publish)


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
        yield Check(
            "driver", fault.device, "fail", f"{title} has the error {fault.code}: {fault.marked_message}"
        )
    codes = ", ".join(dict.fromkeys(f.code for f in report.findings if f not in faults))
    findings = f" Findings: {codes}." if codes else ""
    if usable:
        names = ", ".join(counted(device.name or "unknown model" for device in report.devices))
        versions = f" Versions: {', '.join(report.versions)}." if report.versions else ""
        yield Check("driver", None, "pass", f"{title} lists {names}.{versions}{findings}")
    elif not faults:
        yield Check("driver", None, "skip", f"{title} lists no device that can be used.{findings}")


def _run_apart(task: str, vendor: str, environ: Mapping[str, str], tell: Callable[[Check], None]) -> None:
    """`task` is the name of its first check. A crash or a hang fails the check in progress."""
    settings = {name: getattr(session().settings, name) for name in ("timeout", *VENDORS[vendor].settings)}
    deadline = max(DEADLINE, _TIMEOUTS_IN_A_STEP * settings["timeout"])
    step: dict[str, Any] = {"name": task, "device": None, "later": [], "seconds": deadline}

    def hear(message: dict[str, Any]) -> None:
        if "check" in message:
            tell(Check(**message["check"]))
        else:
            step.update(message)

    end = throwaway.run(_serve, (task, vendor, settings, deadline), environ, deadline, hear)
    if end is None:
        return
    if end.crash:
        detail = f"Its process crashed ({end.crash})."
    else:
        fate = (
            "It is stuck in the driver, and cannot be killed." if end.is_stuck else "Its process was killed."
        )
        detail = f"It did not finish in {step['seconds']:g} s. {fate}"
    tell(Check(step["name"], step["device"], "fail", detail, end.last_words))
    for name in step["later"]:
        tell(Check(name, step["device"], "skip", f"The {step['name']} check did not finish."))


def _serve(
    send: Callable[..., None], task: str, vendor: str, settings: dict[str, Any], deadline: float
) -> None:
    """In the throwaway process. It announces each step, and reports each check."""
    for name, value in settings.items():
        setattr(session().settings, name, value)
    trial = TrialDevice(VENDORS[vendor])
    if task == "figures":
        try:
            checks = figures.compare(trial, lambda: send(seconds=deadline), deadline / 3)
        except Exception as error:
            log.swallowed()
            checks = [_not_passed("figures", None, error)]
        for check in checks:
            send(check=plain(check))
        return
    later = list(ON_A_DEVICE)
    while later:
        name = later.pop(0)
        send(name=name, device=trial.device, later=later, seconds=deadline * _LONGER.get(name, 1))
        try:
            detail = ON_A_DEVICE[name](trial)
            check = Check(name, trial.device, "pass", detail)
        except Exception as error:
            log.swallowed()
            check = _not_passed(name, trial.device, error)
        send(check=plain(check))


def _not_passed(name: str, device: str | None, error: Exception) -> Check:
    if isinstance(error, NotPassedError):
        is_skipped = isinstance(error, SkippedError)
        return Check(name, device, "skip" if is_skipped else "fail", error.detail, error.quote)
    if isinstance(error, ToolError):
        return Check(name, device, "fail", f"The vendor's tool gave no figures: {error}")
    return Check(name, device, "fail", f"It raised {type(error).__name__}:", str(error))
