"""The whole examination: the snapshot, with all that the doctor can add, and what each framework can use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple

from accel_widget import log
from accel_widget.doctor import checks, distributed, imports
from accel_widget.doctor.builds import InstalledBuild, hardware_of, setup_of, started_on_cpu
from accel_widget.doctor.imports import Attempt
from accel_widget.doctor.installed import InstalledFrameworks, read_installed
from accel_widget.frameworks import all_checks
from accel_widget.frameworks.checking import Setup
from accel_widget.model import Finding, Snapshot
from accel_widget.state import MachineState
from accel_widget.system import packages
from accel_widget.text.advice import Advice, as_advice
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

State = Literal["accelerator", "cpu", "faulty", "unchecked"]

# Their imports can call the cloud's metadata service, so boot.py hides them.
_NEVER_IMPORTED = {"torch-xla": "torch-xla", "torch-tpu": "TorchTPU"}


@dataclass(frozen=True)
class FrameworkUse:
    """`detail` completes a sentence that starts with `name`, and quotes nothing from outside."""

    name: str
    version: str
    state: State
    detail: str


@dataclass(frozen=True)
class Diagnosis(Snapshot):
    """A snapshot with the doctor's further findings, and what each installed framework can use."""

    frameworks: tuple[FrameworkUse, ...] = ()


def uses_of(snapshot: Snapshot) -> Sequence[FrameworkUse]:
    return snapshot.frameworks if isinstance(snapshot, Diagnosis) else ()


def use_rows(snapshot: Snapshot) -> list[dict[str, str]]:
    """For the report, which has the versions in a table of their own."""
    return [{"Framework": use.name, "Result": use.detail} for use in uses_of(snapshot)]


def reservations(snapshot: Snapshot) -> list[str]:
    """What an all-clear must not leave out. With no accelerator, the CPU is all that there is to use."""
    labels = {"cpu": "On the CPU", "faulty": "Unable to run", "unchecked": "Not checked"}
    if not snapshot.devices:
        del labels["cpu"]
    names = {state: [use.name for use in uses_of(snapshot) if use.state == state] for state in labels}
    return [f"{label}: {', '.join(names[state])}." for state, label in labels.items() if names[state]]


def examine(
    machine: MachineState, progress: Callable[[str], None], of_kernel: Sequence[Finding]
) -> Diagnosis:
    """`of_kernel` are the findings about this kernel's own errors."""
    environ = os.environ.copy()
    reports = checks.working_reports(machine.snapshot.devices, machine.probes.reports)
    examined: dict[str, Examined] = {}

    def frameworks() -> Iterator[Finding]:
        installed = read_installed()
        known = checks.without_imports(reports, installed, environ)
        examined.update(_each_framework(machine, environ, known, progress))
        if (torch := examined.get("torch")) and torch.attempt.architectures:
            installed = installed._replace(architectures=tuple(torch.attempt.architectures))
            known = checks.without_imports(reports, installed, environ)
        yield from known
        examined.update(_plugins(installed, torch, environ, progress))
        for name, one in examined.items():
            for finding in one.findings:
                explained = checks.with_start_cause(finding, one.attempt.said, reports)
                yield _weighed(_sparing_the_driver(explained, one, examined), name, examined, reports)

    found = [
        *of_kernel,
        *machine.snapshot.findings,
        *checks.gather(
            frameworks(),
            *map(checks.shadowed, checks.OWNERS),
            distributed.forking(machine.vendors),
            distributed.shared_memory() if reports else (),
        ),
    ]
    # A compatibility package can let a newer toolkit run on an older driver.
    disproved = {f"{name}.driver-too-old" for name, one in examined.items() if one.attempt.found}
    findings = checks.worst_first(f for f in found if f.code not in disproved)
    uses = tuple(_qualified(name, one, findings) for name, one in examined.items())
    values = {field.name: getattr(machine.snapshot, field.name) for field in fields(machine.snapshot)}
    return Diagnosis(**{**values, "findings": findings}, frameworks=uses)


def _each_framework(
    machine: MachineState,
    environ: Mapping[str, str],
    known: Sequence[Finding],
    progress: Callable[[str], None],
) -> Iterator[tuple[str, Examined]]:
    reports = _as_launched(machine)
    failed = [
        report
        for report in machine.probes.reports
        if not report.working and any(finding.severity == "error" for finding in report.findings)
    ]
    setup = setup_of(reports, environ)
    for name, check in all_checks().items():
        build = None
        try:
            if build := check.installed():
                framework = InstalledBuild(check, build)
                yield name, examine_one(framework, reports, failed, setup, known, progress)
        except Exception as error:  # One that cannot be checked must not cost the others.
            log.swallowed()
            version = build.version if build else "unknown"
            use = FrameworkUse(check.title, version, "unchecked", "was not checked: the check itself failed")
            yield name, Examined(use, [checks.failure(error)])


def _plugins(
    installed: InstalledFrameworks,
    torch: Examined | None,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
) -> Iterator[tuple[str, Examined]]:
    """torch's plugins are asked nothing, since a question can take a card."""
    plugins = {plugin.distribution: plugin for plugin in installed.plugins}
    for package in packages.matching("|".join([*plugins, *_NEVER_IMPORTED, "torch-neuronx"])):
        plugin = plugins.get(package.name)
        title = _NEVER_IMPORTED.get(package.name, package.name)
        detail = "was not checked: only its metadata was read, since starting it takes a device"
        one = Examined(FrameworkUse(title, package.version, "unchecked", detail))
        may_import = package.name not in _NEVER_IMPORTED and torch and torch.attempt.imported
        if plugin in installed.mismatched.values():
            one = Examined(replace(one.use, state="faulty", detail="needs another torch: see the findings"))
        elif plugin and may_import and imports.is_reachable(plugin.module):
            progress(f"Importing {plugin.module} in a separate process…")
            attempt = imports.attempt(all_checks()["torch"], None, environ, plugin.module)
            detail = "was not checked beyond its import: asking could take a device"
            one = Examined(replace(one.use, detail=detail))
            if attempt.fault:
                use = replace(one.use, state="faulty", detail="cannot be imported: see the findings")
                one = Examined(use, [imports.failed_import(plugin.module, attempt, plugin.repair)], attempt)
        yield package.name, one


def _sparing_the_driver(finding: Finding, one: Examined, examined: Mapping[str, Examined]) -> Finding:
    """A reboot is no fix for devices that another framework finds."""
    finders = [o.use.name for o in examined.values() if o.attempt.found and o.asked_for == one.asked_for]
    if one.asked_for and finders and finding.advice == _driver_fix(one.asked_for):
        fix = f"{finders[0]} finds them, so the driver works. {imports.another_build(one.use.name)}"
        return replace(finding, advice=Advice(fix))
    return finding


def _driver_fix(vendor: str) -> Advice:
    return as_advice(VENDORS[vendor].software.no_device_fix or "")


def _weighed(
    finding: Finding, name: str, examined: Mapping[str, Examined], reports: Sequence[DriverReport]
) -> Finding:
    """Other packages bring frameworks with them. Whoever has one at work may well want no more than that."""
    is_content = any(one.serves for other, one in examined.items() if other != name)
    if finding.code.endswith(".cpu-build") and (is_content or all(report.integrated for report in reports)):
        return replace(finding, severity="info")
    if is_content and name != "torch" and finding.severity == "error" and examined[name].attempt.imported:
        is_general = finding.code.partition(".")[0] not in (name, *VENDORS)
        return replace(finding, severity="warning") if is_general else finding
    return finding


def _qualified(name: str, one: Examined, findings: Sequence[Finding]) -> FrameworkUse:
    """To find a device is not yet to work on it."""
    use = replace(one.use, version=printable(one.use.version))
    own = [f for f in findings if f.code.startswith(f"{name}.") and f.severity != "info"]
    # Those are the faults of other packages, without which torch still works.
    own = [f for f in own if not f.code.startswith(("torch.plugin-", "torch.companion-"))]
    if name == "torch":
        own += [finding for finding in findings if finding.code == "kernel.restart-needed"]
    if own and one.asked_for and use.state == "accelerator":
        detail = f"finds the {VENDORS[one.asked_for].noun}, but has a fault: see the findings"
        return replace(use, state="faulty", detail=detail)
    return use


def _as_launched(machine: MachineState) -> list[DriverReport]:
    """A new process follows the present mask, whatever this kernel's runtime has kept."""
    devices = [
        replace(device, visible=None if visible is None else device.id in visible)
        for state in machine.vendors
        for visible in [state.current.visible]
        for device in state.devices
    ]
    return checks.working_reports(devices, machine.probes.reports)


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
    framework: InstalledBuild,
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
        state = "cpu"
        detail = f"runs on the CPU in {this_kernel()}: {_BELOW}"
    elif sought and attempt.found:
        state, detail = "accelerator", f"can use the {VENDORS[sought.vendor].noun}"
    elif unread:
        state, detail = "unchecked", f"was not checked: the {VENDORS[unread[0].vendor].noun} cannot be read"
    elif not in_sight and (is_build_known or (attempt.imported and not reports)):
        state, detail = _without_device(framework, reports, suited)
    else:
        what = "was not checked beyond its import" if attempt.imported else "was not checked"
        state = "unchecked"
        detail = f"{what}: {why_not or _why_not_asked(in_sight, sought, attempt)}"
    serves = state in ("accelerator", "unchecked") and _has_the_best(in_sight, reports)
    use = FrameworkUse(check.title, build.version, state, detail)
    return Examined(use, findings, attempt, serves, sought.vendor if sought else None)


def _try(
    framework: InstalledBuild,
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
    return attempt, [imports.explain_failure(framework, attempt, sought, setup, again)]


def _advice_in_kernel(attempt: Attempt) -> str:
    if attempt.found:
        return f"A new process finds them. Unless your code chose the CPU, restart {the_kernel()}."
    return f"Unless your code chose the CPU, restart {the_kernel()}, and read what it prints as it starts."


def _suited(framework: InstalledBuild, reports: Sequence[DriverReport], setup: Setup) -> list[DriverReport]:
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
    framework: InstalledBuild, reports: Sequence[DriverReport], suited: Sequence[DriverReport]
) -> str:
    check, build = framework
    if check.find_device is None:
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
    framework: InstalledBuild, reports: Sequence[DriverReport], suited: Sequence[DriverReport]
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
