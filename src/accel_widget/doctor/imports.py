"""What only an import tells: whether a framework loads, what code it has, and whether it finds a device."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.doctor import throwaway
from accel_widget.frameworks import all_checks, cuda_libraries
from accel_widget.frameworks.checking import Check, Hardware, NoDeviceError
from accel_widget.frameworks.torch_build import loaded_architectures
from accel_widget.probe.launch import import_paths
from accel_widget.system import network, packages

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
        if not network.cut_off():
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
