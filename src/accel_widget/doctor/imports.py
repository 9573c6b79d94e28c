"""What only an import tells: whether a framework loads, what code it has, and whether it finds a device."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.doctor import throwaway
from accel_widget.doctor.installed import InstalledFrameworks
from accel_widget.frameworks import all_frameworks
from accel_widget.frameworks.torch_build import loaded_architectures
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding
from accel_widget.probe.launch import import_paths
from accel_widget.system import packages
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

# Seconds. A first import of torch from a network disk can take most of a minute.
DEADLINE = 90.0


class ImportAttempt(NamedTuple):
    module: str
    finding: Finding | None
    imported: bool = False
    architectures: Sequence[str] = ()
    found_device: bool = False


def attempts(
    reports: Sequence[DriverReport],
    installed: InstalledFrameworks,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
) -> Iterator[ImportAttempt]:
    """torch-xla is never imported, and JAX never asked for devices: both can call a metadata service."""

    def attempt(*modules: str, repair: str = "", among: Sequence[DriverReport] = ()) -> ImportAttempt:
        progress(f"Importing {modules[-1]} in a separate process…")
        sought = next(filter(_may_list, among), None)
        return _attempt(modules, repair or all_frameworks()[modules[0]].repair, sought, environ)

    if (torch := installed.torch) and _is_reachable("torch"):
        first = attempt("torch", among=[r for r in reports if VENDORS[r.vendor].software.works_with(torch)])
        yield first
        for plugin in installed.plugins if first.imported else ():
            if plugin not in (XLA_PLUGIN, *installed.mismatched.values()) and _is_reachable(plugin.module):
                yield attempt("torch", plugin.module, repair=plugin.repair)
    if installed.jax and _is_reachable("jax"):
        yield attempt("jax")
    if packages.distribution("dpctl") and _is_reachable("dpctl"):
        yield attempt("dpctl", among=[r for r in reports if "dpctl" in VENDORS[r.vendor].software.frameworks])


def _is_reachable(module: str) -> bool:
    """A throwaway process cannot import the kernel's own module from the notebook's folder."""
    left_out = {os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)}
    left_out -= {os.path.realpath(entry) for entry in import_paths()}
    return any(os.path.realpath(f.parent) not in left_out for f in packages.folders(module.partition(".")[0]))


def _may_list(report: DriverReport) -> bool:
    exclusive = any(d.exclusive or (d.exclusive is None and d.state == "unavailable") for d in report.devices)
    expected = any(reading.device.visible for reading in report.working)
    return VENDORS[report.vendor].software.is_safe_to_list(report) and expected and not exclusive


def _attempt(
    modules: Sequence[str], repair: str, sought: DriverReport | None, environ: Mapping[str, str]
) -> ImportAttempt:
    """`repair` is the fix if the import fails, and `sought` the hardware that it must find."""
    module, kind = modules[-1], VENDORS[sought.vendor].torch_type if sought else None
    heard: dict[str, Any] = {}
    fault = ""
    if end := throwaway.run(_import_and_look, (modules, kind), environ, DEADLINE, heard.update):
        fault = f"crashes ({end.crash})" if end.crash else f"does not finish in {DEADLINE:g} s"
    elif "failed" in heard:
        fault = "fails"
    words = throwaway.shortened(end.last_words if end else heard.get("said", ""))
    said = f": {words.rstrip('.')}" if words else ""
    if "architectures" not in heard:
        message = f"Importing {module} {fault}{said}."
        if end and not end.crash:
            fix = f"Try again, since a network disk is slow the first time. Else: {repair}"
            return ImportAttempt(module, Finding("framework.import-hangs", "error", message, fix))
        return ImportAttempt(module, Finding("framework.import-fails", "error", message, repair))
    finding, found = None, heard.get("found", False)
    # That it finds no device is no news where the driver has an error.
    if sought and not found and not any(f.severity == "error" and f.device is None for f in sought.findings):
        what = f"{fault} when it looks for" if fault else "finds none of"
        finding = Finding(
            "framework.no-devices",
            # Neither torch nor SYCL supports the older integrated GPUs.
            "warning" if sought.integrated or module != "torch" else "error",
            f"{module} {what} the {VENDORS[sought.vendor].noun} that the driver lists{said}.",
            VENDORS[sought.vendor].software.no_device_fix or "",
        )
    return ImportAttempt(module, finding, True, heard["architectures"], found)


def _import_and_look(send: Callable[..., None], modules: Sequence[str], kind: str | None) -> None:
    """In the throwaway process. It reports after each step, so a crash shows where it was."""
    try:
        *_, module = [importlib.import_module(name) for name in modules]
        send(architectures=loaded_architectures())
        if kind:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")  # torch gives its reason as a warning.
                send(found=_finds(module, kind), said=str(caught[0].message) if caught else "")
    except BaseException as error:  # A module may also call sys.exit().
        log.swallowed()
        send(failed=True, said=f"{type(error).__name__}: {error}"[:4096])


def _finds(module: Any, kind: str) -> bool:
    """These calls list GPUs, which any number of processes may do at once."""
    if module.__name__ == "dpctl":
        return bool(module.get_devices(device_type="gpu"))
    return bool((module.backends.mps if kind == "mps" else getattr(module, kind)).is_available())
