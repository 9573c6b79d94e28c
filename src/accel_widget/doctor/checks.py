"""The checks that need no import, run so that one that fails costs only its own findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from accel_widget import log
from accel_widget.doctor import companions, distributed, runtime_start, shadows, wheels
from accel_widget.doctor.installed import InstalledFrameworks, read_installed
from accel_widget.model import Device, Finding
from accel_widget.state import VendorState
from accel_widget.system import packages
from accel_widget.text.advice import Advice, accel
from accel_widget.text.outside import printable
from accel_widget.vendors.readings import DriverReport

_ORDER = ("error", "warning", "info")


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
        runtime_start.plugins_against_torch(reports, installed, environ),
        distributed.rank(reports, environ),
        shadows.of("torch") if installed.torch is None else (),
    )


def without_imports(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> list[Finding]:
    against_driver = wheels.plugins_against_driver(reports, installed, environ)
    found = from_files(reports, installed, environ)
    return found + gather(
        against_driver, runtime_start.obstacles(reports, environ), companions.findings(installed.torch, found)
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
        printable(f"One check could not be made ({type(error).__name__}: {error})."),
        Advice(
            "The other findings stand. If it happens again, send us what this prints:",
            accel("doctor", report=True),
        ),
    )


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity)))
