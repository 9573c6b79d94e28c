"""The examination of one framework: its files, its import, and what it can use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from accel_widget.doctor import failed_imports, imports
from accel_widget.doctor.builds import Installed, hardware_of, started_on_cpu
from accel_widget.doctor.imports import Attempt
from accel_widget.doctor.uses import FrameworkUse, State
from accel_widget.frameworks.checking import Setup
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

_BELOW = "see the findings"


class Examined(NamedTuple):
    use: FrameworkUse
    findings: Sequence[Finding] = ()
    attempt: Attempt = Attempt()
    # Whether it may well be using the machine's accelerator.
    serves: bool = False
    # The vendor whose devices it was asked for.
    asked_for: str | None = None


def examine_one(
    framework: Installed,
    reports: Sequence[DriverReport],
    failed: Sequence[DriverReport],
    setup: Setup,
    known: Sequence[Finding],
    progress: Callable[[str], None],
) -> Examined:
    """`reports` show what a new process would see, and `failed` are of drivers that list no working device.

    `known` is what other checks have found.
    """
    check, build = framework
    findings = list(check.findings(build, setup))
    suited = _suited(framework, reports, setup)
    in_sight = [report for report in suited if report.in_sight]
    is_steered = any(finding.code.endswith(".platforms") for finding in findings)
    sought = None if is_steered else next((r for r in in_sight if not _why_not_listed(r)), None)
    attempt = Attempt()
    unread = [] if suited else _suited(framework, failed, setup)
    why_not = _why_not_imported(framework, reports, suited)
    if not (why_not or (unread and check.starts_on_import)):
        attempt, found = _try(framework, sought, setup, [*known, *findings], progress)
        findings += found

    # Which devices a torch suits is for their vendor to say.
    is_build_known = build.platforms is not None or check.module == "torch"
    state: State
    if attempt.fault or (attempt.has_failed and not check.runs_on_cpu):
        what = "does not work on the devices" if attempt.imported else "cannot be imported"
        state, detail = "faulty", f"{what}: {_BELOW}"
    elif attempt.has_failed:
        state, detail = "cpu", f"runs on the CPU, since it finds no device: {_BELOW}"
    elif is_steered and any(finding.severity == "error" for finding in findings):
        state, detail = "faulty", f"cannot start: {_BELOW}"
    elif is_steered:
        state, detail = "cpu", "runs on the CPU, as a variable tells it to"
    elif in_sight and check.has_fallen_back():
        findings.append(started_on_cpu(check, hardware_of(in_sight[0]), _advice_in_kernel(attempt)))
        state, detail = "cpu", f"runs on the CPU in {this_kernel()}: {_BELOW}"
    elif sought and attempt.found:
        state, detail = "accelerator", f"can use the {VENDORS[sought.vendor].noun}"
    elif unread:
        state, detail = "unchecked", f"was not checked: the {VENDORS[unread[0].vendor].noun} cannot be read"
    elif not in_sight and (is_build_known or (attempt.imported and not reports)):
        state, detail = _without_device(framework, reports, suited)
    else:
        what = "was not checked beyond its import" if attempt.imported else "was not checked"
        state, detail = "unchecked", f"{what}: {why_not or _why_not_asked(in_sight, sought, attempt)}"
    serves = state in ("accelerator", "unchecked") and _has_the_best(in_sight, reports)
    use = FrameworkUse(check.title, build.version, state, detail)
    return Examined(use, findings, attempt, serves, sought.vendor if sought else None)


def _try(
    framework: Installed,
    sought: DriverReport | None,
    setup: Setup,
    known: Sequence[Finding],
    progress: Callable[[str], None],
) -> tuple[Attempt, list[Finding]]:
    """Imports it in a throwaway process, and has it look for the devices that are `sought`."""
    check = framework.check
    hardware = hardware_of(sought) if sought else None
    progress(f"Importing {check.module} in a separate process…")
    attempt = imports.attempt(check, hardware, setup.environ)

    def again(environ: Mapping[str, str]) -> Attempt:
        progress(f"Trying {check.module} again with another library path…")
        return imports.attempt(check, hardware, environ)

    if not attempt.has_failed or (attempt.imported and sought and _is_explained(check.module, sought, known)):
        return attempt, []
    return attempt, [failed_imports.explain(framework, attempt, sought, setup, again)]


def _advice_in_kernel(attempt: Attempt) -> str:
    if attempt.found:
        return f"A new process finds them. Unless your code chose the CPU, restart {the_kernel()}."
    return f"Unless your code chose the CPU, restart {the_kernel()}, and read what it prints as it starts."


def _suited(framework: Installed, reports: Sequence[DriverReport], setup: Setup) -> list[DriverReport]:
    if framework.check.module == "torch":
        found = [r for r in reports if setup.torch and VENDORS[r.vendor].software.works_with(setup.torch)]
    else:
        found = [r for r in reports if hardware_of(r).platform in (framework.build.platforms or ())]
    return sorted(found, key=lambda report: report.integrated)


def _has_the_best(some: Sequence[DriverReport], reports: Sequence[DriverReport]) -> bool:
    """An integrated GPU counts only where there is no other."""
    return bool(some) and (not some[0].integrated or all(report.integrated for report in reports))


def _why_not_listed(report: DriverReport) -> str:
    """Empty if a framework may be asked for these devices."""
    vendor = VENDORS[report.vendor]
    if any(d.exclusive or (d.exclusive is None and d.state == "unavailable") for d in report.devices):
        return f"asking could take one of the {vendor.noun}, which may serve one process at a time"
    if not vendor.software.is_safe_to_list(report):
        return f"asking could take the {vendor.noun}"
    if report.in_sight and not any(reading.device.visible for reading in report.working):
        return f"it is unknown which of the {vendor.noun} the mask allows"
    return ""


def _why_not_imported(
    framework: Installed, reports: Sequence[DriverReport], suited: Sequence[DriverReport]
) -> str:
    check, build = framework
    if check.look is None:
        return "only its files were read, since importing it can take a device"
    # One whose files are all gone is tried, which says so.
    if packages.module_spec(check.module) and not imports.is_reachable(check.module):
        return f"here, `import {check.module}` loads a file or folder that is not the installed package"
    if not check.runs_on_cpu and not any(report.in_sight for report in suited):
        return "it has no device"  # Without a driver, its import may fail on a healthy machine.
    at_risk = reports if build.platforms is None else suited
    return next(filter(None, map(_why_not_listed, at_risk)), "") if check.starts_on_import else ""


def _why_not_asked(in_sight: Sequence[DriverReport], sought: DriverReport | None, attempt: Attempt) -> str:
    if not in_sight:
        return "its files do not say which devices it is built for"
    if sought is None:
        return _why_not_listed(in_sight[0])
    if attempt.had_network:
        return "it can call out, and the doctor cannot shut off the network on this system"
    return f"only a real start on the {VENDORS[sought.vendor].noun} would tell, and that takes memory"


def _without_device(
    framework: Installed, reports: Sequence[DriverReport], suited: Sequence[DriverReport]
) -> tuple[State, str]:
    if suited:
        why = f"the mask hides the {VENDORS[suited[0].vendor].noun}"
    elif reports:
        why = f"it is not built for the {' or the '.join(VENDORS[r.vendor].noun for r in reports)}"
    else:
        why = "there is no working accelerator"
    if framework.check.runs_on_cpu:
        return "cpu", f"runs on the CPU, since {why}"
    return "faulty", f"cannot run, since {why}"


def _is_explained(module: str, sought: DriverReport, known: Sequence[Finding]) -> bool:
    """That a framework finds no device is no news where the reason is known."""
    has_fault = any(f.severity == "error" and f.device is None for f in sought.findings)
    return has_fault or any(finding.code == f"{module}.driver-too-old" for finding in known)
