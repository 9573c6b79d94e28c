"""Whether the installed builds of torch, its plugins and companions, and JAX suit the hardware."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from accel_widget.doctor.installed import InstalledFrameworks
from accel_widget.frameworks.contract import TorchPlugin
from accel_widget.frameworks.jax import JaxBuild
from accel_widget.frameworks.torch_build import (
    WHEEL_INDEX,
    Companion,
    TorchBuild,
    install_torch,
    installed_companions,
    is_newer_than_tables,
    minor_release,
)
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding, Severity
from accel_widget.system import packages
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Advice, Message, accel, pip, then_restart
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.vendors import VENDORS, Vendor
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import severity_for
from accel_widget.wording import listed

# The findings whose fix replaces torch, and its companions with it.
_REPLACING = ("torch.cpu-build", "torch.wrong-vendor", "torch.driver-too-old")
# The label of a wheel from one of PyTorch's indexes, which is also that index's name.
_LABEL = re.compile(r"[\d.]+\+(cpu|xpu|cu\d{3}|rocm[\d.]+)")
# Before these releases, they refuse another minor version of CUDA too.
# Sources: pytorch/audio#4226, and extension.py in torchvision's wheels.
_ANY_MINOR_FROM = {"torchaudio": (2, 11, 1), "torchvision": (0, 16)}


def findings(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> Iterator[Finding]:
    torch, jax, loaded = installed.torch, installed.jax, installed.loaded
    if torch and loaded and not loaded.is_same_as(torch):
        old, new = (f"{build.version} ({build.toolkit or 'CPU'})" for build in (loaded, torch))
        message = (
            f"{this_kernel().capitalize()} still runs torch {old}, though {new} has been installed since."
        )
        yield Finding("torch.restart-needed", "error", message, f"Restart {the_kernel()}.")
    served = [report for report in reports if torch and VENDORS[report.vendor].software.works_with(torch)]
    for report in reports:
        vendor = VENDORS[report.vendor]
        if torch and report in served:
            yield from vendor.software.check_torch(report, torch)
            yield from _missing_code(report, torch, installed.architectures, environ)
        elif torch and (own := vendor.software.why_unsuited(report, torch)):
            yield own
        elif torch and not report.integrated and vendor.torch_type not in installed.mismatched:
            # Whoever has a framework at work on an accelerator may well want no more than that.
            content = any(not other.integrated for other in served) or (jax and _has_plugin(jax, vendor))
            yield unsuited(report, torch, "info" if content else severity_for(report))
        if jax and vendor.software.jax_plugin:
            yield from _jax(report, jax, torch, torch_works=bool(served))


def unsuited(report: DriverReport, torch: TorchBuild, severity: Severity) -> Finding:
    vendor = VENDORS[report.vendor]
    if own := vendor.software.why_unsuited(report, torch):
        return own
    what = f"is built for {torch.toolkit}" if torch.toolkit else "is a CPU build"
    if vendor.torch_plugin or vendor.torch_type == XLA_PLUGIN.torch_type:
        what += f" and has no working plugin for {vendor.title}"
    message = f"torch {torch.version} {what}, so it cannot use this machine's {vendor.noun}."
    fix = vendor.software.install_torch(report, torch)
    return Finding("torch.wrong-vendor" if torch.toolkit else "torch.cpu-build", severity, message, fix)


def _missing_code(
    report: DriverReport, torch: TorchBuild, code: Sequence[str], environ: Mapping[str, str]
) -> Iterator[Finding]:
    software = VENDORS[report.vendor].software
    lacking: dict[str, list[str]] = {}
    for reading in report.working:
        name = report.architecture(reading.device)
        if name and software.has_code(code, name, torch, environ) is False:
            lacking.setdefault(name, []).append(reading.device.id)
    in_sight = {reading.device.id for reading in report.in_sight}
    others = in_sight.difference(*lacking.values())
    for name, ids in lacking.items():
        severity: Severity = "error"
        if in_sight.isdisjoint(ids):
            severity = "info"
        elif others or report.integrated:
            severity = "warning"
        pin = Advice("Keep to the others:", accel("pin", ",".join(sorted(others))))
        yield Finding(
            "torch.missing-architecture",
            severity,
            f"torch {torch.version} has no code for {listed(ids)} ({name}), only for {', '.join(code)}.",
            pin if others else software.install_code(report, torch, name),
            device=ids[0] if len(ids) == 1 else None,
        )


def _has_plugin(jax: JaxBuild, vendor: Vendor) -> bool:
    words = (vendor.software.jax_plugin or vendor.name, *vendor.software.other_jax_plugins)
    return any(word in plugin for word in words for plugin in jax.plugins)


def _jax(
    report: DriverReport, jax: JaxBuild, torch: TorchBuild | None, *, torch_works: bool
) -> Iterator[Finding]:
    vendor = VENDORS[report.vendor]
    if _has_plugin(jax, vendor):
        yield from vendor.software.check_jax(report, jax, "warning" if torch_works else severity_for(report))
    elif not report.integrated and release(jax.version) >= vendor.software.jax_from:
        yield Finding(
            "jax.no-plugin",
            # Other packages bring a plain JAX with them, so it is never an error.
            "info" if torch_works else "warning",
            f"JAX {jax.version} has no plugin for this machine's {vendor.noun}, so it cannot use them.",
            vendor.software.install_jax(report, torch),
        )


def plugins_against_torch(installed: InstalledFrameworks) -> Iterator[Finding]:
    there = f"torch is {installed.torch.version}" if installed.torch else "there is no torch"
    for plugin in installed.mismatched.values():
        version = installed.plugins[plugin].version
        needs = dotted(installed.plugins[plugin].torch)
        message = f"{plugin.distribution} {version} needs torch {needs}, but {there}."
        yield Finding("torch.plugin-mismatch", "error", message, _match(plugin, installed))


def _match(plugin: TorchPlugin, installed: InstalledFrameworks) -> Message:
    needs = installed.plugins[plugin].torch
    if plugin.mismatch_fix:
        return plugin.mismatch_fix.format(torch=dotted(needs))
    if is_newer_than_tables(installed.torch):
        have = dotted(minor_release(installed.torch))
        goal = f"Install the {plugin.distribution} for this torch, if there is one by now"
        return then_restart(goal, pip("install", f"{plugin.distribution}=={have}.*"))
    return install_torch("Install the torch that it needs", installed.torch, needs)


def plugins_against_driver(
    reports: Sequence[DriverReport], installed: InstalledFrameworks, environ: Mapping[str, str]
) -> Iterator[Finding]:
    """Warnings, since versions that are close often do work together."""
    for report in reports:
        vendor = VENDORS[report.vendor]
        for plugin, found in installed.plugins.items():
            if plugin.torch_type == vendor.torch_type and (
                gap := vendor.software.check_plugin(found.version, environ, report)
            ):
                cause, fix = gap
                message = f"{plugin.distribution} {found.version} is made for {cause}."
                yield Finding("torch.plugin-driver-mismatch", "warning", message, fix)


def companion_findings(torch: TorchBuild | None, others: Sequence[Finding]) -> Iterator[Finding]:
    """`others` may already say how to replace torch, and a second command would undo that."""
    if torch is None:
        return
    fixes = (f.advice for f in others if f.code in _REPLACING and f.severity != "info" and f.advice.actions)
    replacement = next(fixes, None)
    for companion, version in installed_companions().items():
        if clash := _other_torch(companion, torch) or _other_build(companion, version, torch):
            message = f"{companion.name} {version} {clash}."
            yield Finding(
                "torch.companion-mismatch", "warning", message, replacement or companion_fix(companion, torch)
            )


def _other_torch(companion: Companion, torch: TorchBuild) -> str | None:
    """Another last number is no clash: torch keeps its binary interface within a minor release."""
    found = packages.distribution(companion.name)
    have = release(torch.version)[:2]
    for requirement in (found and found.requires) or ():
        if have and (match := re.fullmatch(r"torch ?\(?(==|>=)(\d+\.\d+)[^;]*", requirement)):
            needs, is_exact = release(match[2]), match[1] == "=="
            if have < needs or (is_exact and have != needs):
                return (
                    f"needs torch {match[2]}{'' if is_exact else ' or later'}, but torch is {torch.version}"
                )
    return None


def _other_build(companion: Companion, version: str, torch: TorchBuild) -> str | None:
    label = _label(version) or ""
    if label == "cpu" and companion.name == "torchvision" and (torch.cuda or torch.hip):
        return f"is a CPU build, so operators such as nms fail on the GPU, though torch has {torch.toolkit}"
    if not label.startswith("cu"):
        return None
    cuda = int(label[2:-1]), int(label[-1])
    digits = 2 if release(version) < _ANY_MINOR_FROM.get(companion.name, ()) else 1
    if release(torch.cuda)[:digits] == cuda[:digits]:
        return None
    return f"is built for CUDA {dotted(cuda)}, but torch {torch.version} for {torch.toolkit or 'the CPU'}"


def _label(version: str) -> str | None:
    match = _LABEL.fullmatch(version)
    return match[1] if match else None


def companion_fix(companion: Companion, torch: TorchBuild) -> Message:
    index = _label(torch.version)
    goal = f"Install the {companion.name} that goes with this torch"
    # A nightly, a container's own build or conda's: PyPI has no partner for those.
    if index is None and (torch.toolkit or not re.fullmatch(r"[\d.]+", torch.version)):
        return f"{goal}, from where that torch came, and then restart {the_kernel()}."
    # Without --no-deps, torch would be installed again too.
    arguments = ["--force-reinstall", "--no-deps", companion.requirement(release(torch.version))]
    if index:
        arguments += ["--index-url", f"{WHEEL_INDEX}/{index}"]
    return then_restart(goal, pip("install", *arguments))
