"""Why a framework did not load or found no device. Where the loader's path is in doubt, the fix is tried."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from accel_widget.doctor import errors, throwaway
from accel_widget.doctor.builds import Installed
from accel_widget.doctor.imports import Attempt
from accel_widget.frameworks import all_frameworks, checking, cuda_libraries
from accel_widget.frameworks.checking import Setup
from accel_widget.model import Finding
from accel_widget.system import libraries
from accel_widget.text.advice import Message, as_advice, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport


def of_import(module: str, attempt: Attempt, repair: Message) -> Finding:
    message = _quoting(f"Importing {module} {attempt.fault}", attempt)
    if attempt.has_hung:
        fix = as_advice(repair).after("Try again, since a network disk is slow the first time. Else:")
        return Finding("framework.import-hangs", "error", message, fix)
    return Finding("framework.import-fails", "error", message, repair)


def another_build(title: str) -> str:
    return f"Install a build of {title} for these devices, with its libraries, then restart {the_kernel()}."


def explain(
    framework: Installed,
    attempt: Attempt,
    sought: DriverReport | None,
    setup: Setup,
    again: Callable[[Mapping[str, str]], Attempt],
) -> Finding:
    """`again` repeats the attempt in another environment."""
    check, build = framework
    if not attempt.imported or sought is None:
        own = all_frameworks().get(check.module)
        repair = (own and own.repair) or then_restart("Reinstall it", checking.reinstall(build))
        general = of_import(check.module, attempt, repair)
    else:
        vendor = VENDORS[sought.vendor]
        if attempt.said and (cause := vendor.software.why_no_start(attempt.said, sought)):
            return cause
        what = f"{attempt.fault} when it looks for" if attempt.fault else "finds none of"
        words = check.own_faults and re.search(check.own_faults, attempt.said)
        is_own = words and cuda_libraries.DRIVER not in attempt.said
        general = Finding(
            "framework.no-devices",
            # The frameworks do not support the older integrated GPUs.
            "warning" if sought.integrated else check.severity,
            _quoting(f"{check.title} {what} the {vendor.noun} that the driver lists", attempt),
            another_build(check.title) if is_own else vendor.software.no_device_fix or "",
        )
    if attempt.has_hung or not cuda_libraries.is_about_libraries(attempt.said):
        return general
    if build.cuda and (
        cause := _among_libraries(general, attempt.said, check.title, build.cuda, setup.environ, again)
    ):
        return cause
    # Here the driver is not at fault, so its vendor's fix would mislead.
    fix = check.libraries_fix(build, setup)
    if fix is None:
        fix = next((row.fix for row, _ in errors.recognised(attempt.said) if row.fix), None)
    if fix is None and attempt.imported:
        fix = (
            f"Install the versions of those libraries that {check.title} is built for, then restart "
            f"{the_kernel()}."
        )
    return Finding(general.code, general.severity, general.message, fix or general.advice)


def _among_libraries(
    general: Finding,
    said: str,
    title: str,
    cuda: int,
    environ: Mapping[str, str],
    again: Callable[[Mapping[str, str]], Attempt],
) -> Finding | None:
    wheels = cuda_libraries.wheels()
    if damage := cuda_libraries.overwritten(title, cuda, wheels, said):
        return replace(damage, severity=general.severity, message=f"{general.message} {damage.message}")

    def works_with(folders: list[str]) -> bool:
        return not again({**environ, libraries.PATH: ":".join(folders)}).has_failed

    path = libraries.search_path(environ)
    own = cuda_libraries.folders(cuda, wheels)
    others = cuda_libraries.shadowing(cuda, wheels, environ)
    without = [folder for folder in path if folder not in others]
    ahead = list(dict.fromkeys([*own, *path]))
    # The first is the shorter to type, but such a folder can also be the only one with the driver's library.
    trials = ([without] if others else []) + ([ahead] if ahead != path else [])
    if (mended := next(filter(works_with, trials), None)) is None:
        return None
    fix = cuda_libraries.path_fix(mended)
    tried = "It worked when tried with the path below."
    if others:
        cause = f"{libraries.PATH} has other copies of its CUDA libraries, in {', '.join(others)}."
        return Finding("cuda.library-shadowed", general.severity, f"{general.message} {cause} {tried}", fix)
    cause = "Its CUDA libraries are installed, but not where it looks."
    return Finding("cuda.library-not-found", general.severity, f"{general.message} {cause} {tried}", fix)


def _quoting(start: str, attempt: Attempt) -> str:
    words = throwaway.shortened(attempt.said).rstrip(".")
    return f"{start}: {words}{'' if words.endswith(('?', '…')) else '.'}" if words else f"{start}."
