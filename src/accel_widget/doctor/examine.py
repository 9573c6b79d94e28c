"""The whole examination: the snapshot, with all that the doctor can add."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace

from accel_widget import log
from accel_widget.doctor import builds, checks, distributed, failed_imports, imports, runtime_start, shadows
from accel_widget.doctor.frameworks import Examined, examine_one
from accel_widget.doctor.installed import InstalledFrameworks, read_installed
from accel_widget.doctor.uses import Diagnosis, FrameworkUse
from accel_widget.frameworks import all_checks
from accel_widget.model import Finding, changed
from accel_widget.state import MachineState
from accel_widget.system import packages
from accel_widget.text.advice import Advice, as_advice
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

# Their imports can call the cloud's metadata service, so boot.py hides them.
_NEVER_IMPORTED = {"torch-xla": "torch-xla", "torch-tpu": "TorchTPU"}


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
                explained = _sparing_the_driver(runtime_start.with_cause(finding, reports), one, examined)
                yield _weighed(explained, name, examined, reports)

    found = [
        *of_kernel,
        *machine.snapshot.findings,
        *checks.gather(
            frameworks(),
            *map(shadows.of, shadows.OWNERS),
            distributed.forking(machine.vendors),
            distributed.shared_memory() if reports else (),
        ),
    ]
    # A compatibility package can let a newer toolkit run on an older driver.
    disproved = {f"{name}.driver-too-old" for name, one in examined.items() if one.attempt.found}
    findings = checks.worst_first(f for f in found if f.code not in disproved)
    uses = tuple(_qualified(name, one.use, findings) for name, one in examined.items())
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
    setup = builds.setup_of(reports, environ)
    for name, check in all_checks().items():
        build = None
        try:
            if build := check.installed():
                framework = builds.Installed(check, build)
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
        plugin, title = plugins.get(package.name), _NEVER_IMPORTED.get(package.name, package.name)
        detail = "was not checked: only its metadata was read, since starting it takes a device"
        one = Examined(FrameworkUse(title, package.version, "unchecked", detail))
        may_import = package.name not in _NEVER_IMPORTED and torch and torch.attempt.imported
        if plugin in installed.mismatched.values():
            one = Examined(changed(one.use, state="faulty", detail="needs another torch: see the findings"))
        elif plugin and may_import and imports.is_reachable(plugin.module):
            progress(f"Importing {plugin.module} in a separate process…")
            attempt = imports.attempt(all_checks()["torch"], None, environ, plugin.module)
            detail = "was not checked beyond its import: asking could take a device"
            one = Examined(changed(one.use, detail=detail))
            if attempt.fault:
                use = changed(one.use, state="faulty", detail="cannot be imported: see the findings")
                one = Examined(use, [failed_imports.of_import(plugin.module, attempt, plugin.repair)])
        yield package.name, one


def _sparing_the_driver(finding: Finding, one: Examined, examined: Mapping[str, Examined]) -> Finding:
    """A reboot is no fix for devices that another framework finds."""
    finders = [o.use.name for o in examined.values() if o.attempt.found and o.asked_for == one.asked_for]
    if one.asked_for and finders and finding.advice == _driver_fix(one.asked_for):
        fix = f"{finders[0]} finds them, so the driver works. {failed_imports.another_build(one.use.name)}"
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
        return changed(finding, severity="info")
    if is_content and name != "torch" and finding.severity == "error" and examined[name].attempt.imported:
        is_general = finding.code.partition(".")[0] not in (name, *VENDORS)
        return changed(finding, severity="warning") if is_general else finding
    return finding


def _qualified(name: str, use: FrameworkUse, findings: Sequence[Finding]) -> FrameworkUse:
    """To find a device is not yet to work on it."""
    use = changed(use, version=printable(use.version))
    own = [f for f in findings if f.code.startswith(f"{name}.") and f.severity != "info"]
    # Those are the faults of other packages, without which torch still works.
    own = [f for f in own if not f.code.startswith(("torch.plugin-", "torch.companion-"))]
    if name == "torch":
        own += [finding for finding in findings if finding.code == "kernel.restart-needed"]
    if own and use.state == "accelerator":
        detail = f"{use.detail.replace('can use', 'finds')}, but has a fault: see the findings"
        return changed(use, state="faulty", detail=detail)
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
