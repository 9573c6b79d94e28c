"""What each framework's files and variables say of the hardware. Nothing is imported or started.

It stands apart from installed.py, which every snapshot loads, since every framework's check is behind it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accel_widget import log
from accel_widget.frameworks import all_checks, cuda_libraries
from accel_widget.frameworks.checking import Build, Check, Hardware, Setup
from accel_widget.frameworks.contract import ASK_THE_DOCTOR
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.model import Finding, PinError
from accel_widget.system.processes import launch_environment
from accel_widget.text.advice import Message
from accel_widget.text.host import this_kernel
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport


class InstalledBuild(NamedTuple):
    check: Check
    build: Build


def installed_builds() -> list[InstalledBuild]:
    return [InstalledBuild(check, build) for check in all_checks().values() if (build := check.installed())]


def setup_of(reports: Sequence[DriverReport], environ: Mapping[str, str]) -> Setup:
    """The loader read its path when the kernel started, whatever has been set since."""
    kept = {name: value for name, value in environ.items() if name != cuda_libraries.LIBRARY_PATH}
    if path := launch_environment().get(cuda_libraries.LIBRARY_PATH):
        kept[cuda_libraries.LIBRARY_PATH] = path
    # Advice is for a discrete accelerator, where there is one.
    ranked = sorted(reports, key=lambda report: report.integrated)
    return Setup([hardware_of(report) for report in ranked], torch_build(), kept)


def hardware_of(report: DriverReport) -> Hardware:
    vendor = VENDORS[report.vendor]
    platform = vendor.platform or vendor.torch_type.upper()
    # A reader that knows its driver's toolkit gives it under the platform's name, as in 12040.
    toolkit = next(filter(None, (reading.extra.get(platform.lower()) for reading in report.readings)), None)
    major = toolkit // 1000 if isinstance(toolkit, int) else None
    architectures = sorted(filter(None, {report.architecture(r.device) for r in report.in_sight}))
    return Hardware(platform, vendor.torch_type, vendor.noun, major, _plain_mask(report), architectures)


def _plain_mask(report: DriverReport) -> Mapping[str, str | None]:
    visible = [device for device in report.devices if device.visible]
    visible.sort(key=lambda device: (len(device.torch_device or ""), device.torch_device or ""))
    with log.suppress(PinError):
        if visible and VENDORS[report.vendor].variables:
            return dict(VENDORS[report.vendor].pinning.plan(visible, ({}, {}), report).variables)
    return {}


def started_on_cpu(check: Check, hardware: Hardware, fix: Message) -> Finding:
    message = f"{check.title} started in {this_kernel()} without the {hardware.noun}, and keeps to the CPU."
    return Finding("framework.started-on-cpu", "warning", message, fix)


def suspects(reports: Sequence[DriverReport], said: str) -> Iterator[Finding]:
    """All that could explain a cell's error on these devices. Some is harmless until something fails."""
    setup = setup_of(reports, os.environ)
    for check, build in installed_builds():
        yield from check.findings(build, setup)
        yield from check.failed_start(build, setup)
        suited = [hardware for hardware in setup.hardware if hardware.platform in (build.platforms or ())]
        if suited and check.has_fallen_back():
            yield started_on_cpu(check, suited[0], ASK_THE_DOCTOR)
        if build.cuda and setup.on("CUDA"):
            yield from cuda_libraries.suspects(check.title, build.cuda, setup.environ, said)
