"""What only an import tells: whether a framework loads, what code it has, and whether it finds a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from accel_widget.doctor import trial
from accel_widget.doctor.installed import InstalledFrameworks
from accel_widget.doctor.trial import Trial
from accel_widget.frameworks import all_frameworks
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport


@dataclass(frozen=True)
class ImportAttempt:
    module: str
    # What to do if the import fails.
    repair: str
    # The hardware that it was asked to find.
    sought: DriverReport | None
    trial: Trial


def attempts(
    reports: Sequence[DriverReport],
    installed: InstalledFrameworks,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
) -> Iterator[ImportAttempt]:
    """torch-xla is never imported, and JAX never asked for devices: both can call a metadata service."""

    def attempt(*modules: str, repair: str = "", among: Sequence[DriverReport] = ()) -> ImportAttempt:
        sought = next(filter(_may_list, among), None)
        progress(f"Importing {modules[-1]} in a separate process…")
        result = trial.run(modules, environ, VENDORS[sought.vendor].torch_type if sought else None)
        return ImportAttempt(modules[-1], repair or all_frameworks()[modules[0]].repair, sought, result)

    if (torch := installed.torch) and trial.reachable("torch"):
        first = attempt("torch", among=[r for r in reports if VENDORS[r.vendor].software.works_with(torch)])
        yield first
        for plugin in installed.plugins if first.trial.imported else ():
            if plugin not in (XLA_PLUGIN, *installed.mismatched.values()) and trial.reachable(plugin.module):
                yield attempt("torch", plugin.module, repair=plugin.repair)
    if installed.jax and trial.reachable("jax"):
        yield attempt("jax")
    if packages.distribution("dpctl") and trial.reachable("dpctl"):
        yield attempt("dpctl", among=[r for r in reports if "dpctl" in VENDORS[r.vendor].software.frameworks])


def _may_list(report: DriverReport) -> bool:
    exclusive = any(d.exclusive or (d.exclusive is None and d.state == "unavailable") for d in report.devices)
    expected = any(reading.device.visible for reading in report.working)
    return VENDORS[report.vendor].software.is_safe_to_list(report) and expected and not exclusive


def finding(attempt: ImportAttempt) -> Finding | None:
    module, sought, outcome = attempt.module, attempt.sought, attempt.trial
    said = f": {outcome.said.rstrip('.')}" if outcome.said else ""
    if not outcome.imported:
        message = f"Importing {module} {outcome.fault}{said}."
        if outcome.hung:
            fix = f"Try again, since a network disk is slow the first time. Else: {attempt.repair}"
            return Finding("framework.import-hangs", "error", message, fix)
        return Finding("framework.import-fails", "error", message, attempt.repair)
    if sought is None or outcome.found:
        return None
    what = f"{outcome.fault} when it looks for" if outcome.fault else "finds none of"
    return Finding(
        "framework.no-devices",
        # Neither torch nor SYCL supports the older integrated GPUs.
        "warning" if sought.integrated or module != "torch" else "error",
        f"{module} {what} the {VENDORS[sought.vendor].noun} that the driver lists{said}.",
        VENDORS[sought.vendor].software.no_device_fix or "",
    )
