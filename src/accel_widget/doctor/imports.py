"""What only an import tells: whether a framework loads and finds a device, and if not, why.

Where the loader's path is in doubt, the fix is tried before it is advised.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.doctor import errors, throwaway
from accel_widget.doctor.builds import InstalledBuild
from accel_widget.frameworks import all_checks, all_frameworks, checking, cuda_libraries
from accel_widget.frameworks.checking import Check, Hardware, NoDeviceError, Setup
from accel_widget.frameworks.torch_build import loaded_architectures
from accel_widget.model import Finding
from accel_widget.probe.launch import import_paths
from accel_widget.system import packages
from accel_widget.text.advice import Message, as_advice, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.text.outside import outside
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport

# Seconds. A first import of torch from a network disk can take most of a minute.
DEADLINE = 90.0


class Attempt(NamedTuple):
    imported: bool = False
    # Whether it found a device. None: it was not asked, or could not tell.
    found: bool | None = None
    # As in "fails" or "crashes (SIGSEGV)". Empty if it did neither.
    fault: str = ""
    # The framework's own words, in full.
    said: str = ""
    architectures: Sequence[str] = ()
    has_hung: bool = False
    # True if it was left alone, because it can call out and the process could not be cut off.
    had_network: bool = False

    @property
    def has_failed(self) -> bool:
        return bool(self.fault) or self.found is False


def is_reachable(module: str) -> bool:
    """A throwaway process cannot import the kernel's own module from the notebook's folder."""
    left_out = {os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)}
    left_out -= {os.path.realpath(entry) for entry in import_paths()}
    return any(os.path.realpath(f.parent) not in left_out for f in packages.folders(module.partition(".")[0]))


def attempt(check: Check, sought: Hardware | None, environ: Mapping[str, str], *plugins: str) -> Attempt:
    """`sought` is the hardware that it must find, and `plugins` are imported after it."""
    heard: dict[str, Any] = {}
    printed: list[str] = []
    environ = {**environ, **(check.environ or {})}
    request = (check.module, plugins, sought)
    end = throwaway.run(_import_and_look, request, environ, DEADLINE, heard.update, printed)
    fault = "fails" if "failed" in heard else ""
    said = heard.get("said", "")
    if end:
        fault = f"crashes ({end.crash})" if end.crash else f"does not finish in {DEADLINE:g} s"
        said = end.last_words
    elif heard.get("found") is False:
        said = said or check.reason(printed)
    return Attempt(
        "architectures" in heard,
        heard.get("found"),
        fault,
        said,
        heard.get("architectures", ()),
        has_hung=bool(end and not end.crash),
        had_network="had_network" in heard,
    )


def _import_and_look(
    send: Callable[..., None], name: str, plugins: Sequence[str], sought: Sequence[Any] | None
) -> None:
    """In the throwaway process. It reports after each step, so a crash shows where it was."""
    check = all_checks()[name]
    hardware = Hardware(*sought) if sought else None
    if check.calls_out:
        if hardware and hardware.platform == "CUDA":
            cuda_libraries.start_driver()
        if not throwaway.cut_off_network():
            send(had_network=True)
            if check.starts_on_import:
                return
            hardware = None
    try:
        module, *_ = [importlib.import_module(each) for each in (name, *plugins)]
        if getattr(module, "__file__", None) is None:
            raise ImportError("its files are gone, as when another package in its folder has been removed")
        send(architectures=loaded_architectures())
        if hardware and check.find_device:
            send(found=check.find_device(module, hardware))
    except NoDeviceError as error:
        log.swallowed()
        send(found=False, said=str(error)[:4096])
    except BaseException as error:  # A module may also call sys.exit().
        log.swallowed()
        send(failed=True, said=_gist(error)[:4096])


def _gist(error: BaseException) -> str:
    """CuPy and TensorFlow wrap the loader's one line in a page of advice."""
    cause = error.__cause__ or error.__context__
    if cause and len(str(error)) > throwaway.LONGEST_QUOTE:
        error = cause
    return f"{type(error).__name__}: {error}"


def failed_import(module: str, attempt: Attempt, repair: Message) -> Finding:
    message = _quoting(f"Importing {module} {attempt.fault}", attempt)
    if attempt.has_hung:
        fix = as_advice(repair).after("Try again, since a network disk is slow the first time. Else:")
        return Finding("framework.import-hangs", "error", message, fix)
    return Finding("framework.import-fails", "error", message, repair)


def another_build(title: str) -> str:
    return f"Install a build of {title} for these devices, with its libraries, then restart {the_kernel()}."


def explain_failure(
    framework: InstalledBuild,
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
        general = failed_import(check.module, attempt, repair)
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
    return Finding(general.code, general.severity, general.marked_message, fix or general.advice)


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
        return replace(
            damage,
            severity=general.severity,
            marked_message=f"{general.marked_message} {damage.marked_message}",
        )

    def works_with(folders: list[str]) -> bool:
        return not again({**environ, cuda_libraries.LIBRARY_PATH: ":".join(folders)}).has_failed

    path = cuda_libraries.library_path(environ)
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
        folders = outside(", ".join(others))
        cause = f"{cuda_libraries.LIBRARY_PATH} has other copies of its CUDA libraries, in {folders}."
        return Finding(
            "cuda.library-shadowed", general.severity, f"{general.marked_message} {cause} {tried}", fix
        )
    cause = "Its CUDA libraries are installed, but not where it looks."
    return Finding(
        "cuda.library-not-found", general.severity, f"{general.marked_message} {cause} {tried}", fix
    )


def _quoting(start: str, attempt: Attempt) -> str:
    words = throwaway.shortened(attempt.said).rstrip(".")
    if not words:
        return f"{start}."
    ending = "" if words.endswith(("?", "…")) else "."
    return f"{start}: {outside(words)}{ending}"
