"""The checks that need no import, run so that one that fails costs only its own findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from accel_widget import log
from accel_widget.doctor import distributed, wheels
from accel_widget.doctor.installed import InstalledFrameworks, read_installed
from accel_widget.frameworks import torch_tpu
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Device, Finding
from accel_widget.state import VendorState
from accel_widget.system import packages
from accel_widget.text.advice import Advice, accel, pip, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.text.outside import outside
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

_ORDER = ("error", "warning", "info")

# Each package, and its owner where another project is known to have used the name.
OWNERS = {"torch": None, "jax": None, "accelerate": "huggingface", "datasets": "huggingface"}


def working_reports(devices: Sequence[Device], reports: Sequence[DriverReport]) -> list[DriverReport]:
    """The reports that have a working device, with what this kernel sees of each device."""
    seen = {device.id: device for device in devices}
    return [
        replace(
            report,
            readings=tuple(replace(r, device=seen.get(r.device.id, r.device)) for r in report.readings),
        )
        for report in reports
        if report.working
    ]


def snapshot_errors(states: Sequence[VendorState], environ: Mapping[str, str]) -> tuple[Finding, ...]:
    """The errors that files alone show. Every snapshot has them, so they must cost next to nothing."""
    devices = [device for state in states for device in state.devices]
    with log.suppress(Exception):  # The doctor itself reports a check that fails.
        if devices and ("LOCAL_RANK" in environ or any(map(packages.module_spec, ("torch", "jax")))):
            reports = working_reports(devices, [state.report for state in states])
            found = from_files(reports, read_installed(), environ)
            return tuple(finding for finding in found if finding.severity == "error")
    return ()


def from_files(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> list[Finding]:
    return gather(
        wheels.findings(reports, installed, environ),
        _plugins_against_torch(reports, installed, environ),
        distributed.rank(reports, environ),
        shadowed("torch") if installed.torch is None else (),
    )


def without_imports(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> list[Finding]:
    against_driver = wheels.plugins_against_driver(reports, installed, environ)
    found = from_files(reports, installed, environ)
    return found + gather(
        against_driver, start_obstacles(reports, environ), wheels.companion_findings(installed.torch, found)
    )


def gather(*checks: Iterable[Finding]) -> list[Finding]:
    """Each check is a generator, so that it runs in here."""
    found = []
    for check in checks:
        try:
            for finding in check:  # One at a time, so that those before a failure stand.
                found.append(finding)
        except Exception as error:
            log.swallowed()
            found.append(failure(error))
    return found


def failure(error: Exception) -> Finding:
    return Finding(
        "doctor.check-failed",
        "warning",
        f"One check could not be made ({type(error).__name__}: {outside(error)}).",
        Advice(
            "The other findings stand. If it happens again, send us what this prints:",
            accel("doctor", report=True),
        ),
    )


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity)))


def start_obstacles(reports: Sequence[DriverReport], environ: Mapping[str, str]) -> Iterator[Finding]:
    for report in reports:
        yield from VENDORS[report.vendor].software.check_start(report, environ)


def with_start_cause(finding: Finding, said: str, reports: Sequence[DriverReport]) -> Finding:
    """`said` is the error of a failed import, and a vendor may know those words."""
    if finding.code != "framework.import-fails":
        return finding
    for report in reports:
        if cause := VENDORS[report.vendor].software.why_no_start(said, report):
            message = f"{finding.marked_message} {cause.marked_message}"
            return replace(finding, marked_message=message, advice=cause.advice)
    return finding


def _plugins_against_torch(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> Iterator[Finding]:
    """torch must not go back for a torch-xla that TorchTPU can replace."""
    torch, plugins = installed.torch, dict(installed.plugins)
    yield from torch_tpu.check(torch, environ)
    chips = [d.model for r in reports if VENDORS[r.vendor].platform == torch_tpu.PLATFORM for d in r.devices]
    if chips and torch and XLA_PLUGIN in installed.mismatched.values() and torch_tpu.is_best(torch, chips):
        yield torch_tpu.in_place_of_xla(plugins.pop(XLA_PLUGIN).version, torch)
    yield from wheels.plugins_against_torch(installed._replace(plugins=plugins))


def shadowed(name: str) -> Iterator[Finding]:
    spec, owner = packages.module_spec(name), OWNERS[name]
    place = (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None
    if spec is None or place is None:
        return
    installed = packages.distribution(name)
    if installed is None:
        # A folder of data is often called datasets, and harms nobody who does not want the package.
        if owner:
            # A folder with no __init__.py gives way to a package, once there is one.
            first = "rename that, " if spec.origin else ""
            yield Finding(
                "package.shadowed",
                "info",
                f"An import of {name} loads '{outside(place)}', and the package of that name is not "
                "installed.",
                then_restart(f"If you want the package, {first}install it", pip("install", name)),
            )
    elif other := packages.shadow(name):
        message = f"An import of {name} loads '{outside(other)}', and not the installed package."
        yield Finding(
            "package.shadowed",
            "warning" if owner else "error",
            message,
            f"Rename it, and then restart {the_kernel()}.",
        )
    elif owner and not packages.is_owned(installed, owner):
        yield Finding(
            "package.namesake",
            "warning",
            f"The installed {name} is not Hugging Face's, but another package of that name.",
            then_restart("Replace it", pip("uninstall", "-y", name), pip("install", name)),
        )
