"""Why a runtime or a plugin cannot start on devices that the driver lists. Starts nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from accel_widget.doctor import wheels
from accel_widget.doctor.installed import InstalledFrameworks
from accel_widget.frameworks import torch_tpu
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport


def obstacles(reports: Sequence[DriverReport], environ: Mapping[str, str]) -> Iterator[Finding]:
    for report in reports:
        yield from VENDORS[report.vendor].software.check_start(report, environ)


def with_cause(finding: Finding, reports: Sequence[DriverReport]) -> Finding:
    """A failed import is quoted in its finding, and a vendor may know those words."""
    for report in reports if finding.code == "framework.import-fails" else ():
        if cause := VENDORS[report.vendor].software.why_no_start(finding.message, report):
            return replace(finding, message=f"{finding.message} {cause.message}", advice=cause.advice)
    return finding


def plugins_against_torch(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> Iterator[Finding]:
    """torch must not go back for a torch-xla that TorchTPU can replace."""
    torch, plugins = installed.torch, dict(installed.plugins)
    yield from torch_tpu.check(torch, environ)
    chips = [d.model for r in reports if VENDORS[r.vendor].platform == torch_tpu.PLATFORM for d in r.devices]
    if chips and torch and XLA_PLUGIN in installed.mismatched.values() and torch_tpu.is_best(torch, chips):
        yield torch_tpu.in_place_of_xla(plugins.pop(XLA_PLUGIN).version, torch)
    yield from wheels.plugins_against_torch(installed._replace(plugins=plugins))
