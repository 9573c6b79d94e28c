"""Calls NVML through nvidia-ml-py, so that a failure costs one figure. Runs in the probe alone.

Its module is pynvml. The package pynvml 11 has a folder of that name, which an import prefers, and
nvidia-ml-py3 overwrites the file.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from accel_widget import log
from accel_widget.model import Finding
from accel_widget.system import recent
from accel_widget.text.advice import Advice, pip
from accel_widget.text.outside import outside
from accel_widget.vendors.nvidia import checks
from accel_widget.vendors.readings import NoBindingsError
from accel_widget.wording import listed

_MODULE = "pynvml"
# Bindings with neither name are too old: they give bytes for text, and count the driver's memory as used.
_RECENT_NAMES = ("convertStrBytes", "nvmlDeviceGetTemperatureV")


def _candidates() -> Iterator[ModuleSpec | None]:
    for folder in sys.path:
        file = Path(folder, f"{_MODULE}.py")
        if file.is_file():
            yield spec_from_file_location(_MODULE, file)
    yield PathFinder.find_spec(_MODULE)


def _load() -> Any:
    for spec in _candidates():
        if spec is None or spec.loader is None:
            continue
        with log.suppress(Exception):
            # It looks itself up there, to define its errors.
            module = sys.modules[_MODULE] = module_from_spec(spec)
            spec.loader.exec_module(module)
            if any(hasattr(module, name) for name in _RECENT_NAMES):
                return module
    sys.modules.pop(_MODULE, None)
    raise NoBindingsError(_no_bindings())


def _no_bindings() -> Finding:
    from accel_widget.system import packages  # A probe that has its bindings starts sooner without this.

    # From release 12, pynvml has no module of its own.
    rivals = [
        package
        for package in packages.matching("pynvml|nvidia-ml-py3")
        if packages.release(package.version) < (12,)
    ]
    reinstall = pip("install", "--force-reinstall", "nvidia-ml-py")
    if rivals:
        names = listed(f"{package.name} {package.version}" for package in rivals)
        cause = f"an old package has taken the place of nvidia-ml-py: {outside(names)}"
        removal = pip("uninstall", "-y", *(package.name for package in rivals))
        fix = Advice("Remove it. nvidia-ml-py provides the same module, pynvml:", removal, reinstall)
    else:
        cause = "nvidia-ml-py is missing, damaged or too old"
        fix = Advice("Install it again:", reinstall)
    return Finding("nvidia.probe-failed", "error", f"No NVIDIA GPU can be read, because {cause}.", fix)


pynvml = _load()

# These say that a figure does not exist here, which is no fault.
_ABSENT = (checks.NOT_SUPPORTED, checks.NO_PERMISSION, checks.NOT_FOUND, checks.FUNCTION_NOT_FOUND)
# What never changes, by UUID and figure.
_fixed: dict[tuple[str | None, str], Any] = {}


class Calls:
    def __init__(self) -> None:
        self.code = 0  # Of the last call.
        self.failed: dict[str, str] = {}

    def get(self, figure: str, name: str, *args: Any) -> Any:
        """None for any failure but that of the whole GPU, which is raised.

        A call goes by its name, because each release of nvidia-ml-py adds some and drops others.
        """
        call = getattr(pynvml, name, None)
        if call is None:
            self.code = checks.FUNCTION_NOT_FOUND
            return None
        self.code = 0
        try:
            return call(*args)
        except UnicodeDecodeError:
            log.swallowed()
            return None  # Driver 555 on WSL returns names that are not text.
        except pynvml.NVMLError as error:
            if error.value in (checks.GPU_IS_LOST, checks.RESET_REQUIRED):
                raise
            log.swallowed()
            self.code = error.value
            if error.value not in _ABSENT:
                self.failed[figure] = str(error)
            return None

    def get_first(self, figure: str, names: Sequence[str], *args: Any) -> Any:
        """For a figure with several calls. A driver may lack one of them, or answer "not supported"."""
        for name in names:
            found = self.get(figure, name, *args)
            if self.code not in (checks.FUNCTION_NOT_FOUND, checks.NOT_SUPPORTED):
                return found
        return None

    def get_recent(self, uuid: str | None, figure: str, name: str, *args: Any) -> Any:
        """For a figure that seldom changes. It is kept by UUID, since an index can pass to another GPU."""
        if uuid is None:
            return self.get(figure, name, *args)
        return recent.cached((uuid, figure), lambda: self.get(figure, name, *args))

    def get_once(self, uuid: str | None, figure: str, name: str, *args: Any) -> Any:
        """For a figure that never changes. A failure is asked for again."""
        if uuid is None or _fixed.get((uuid, figure)) is None:
            _fixed[uuid, figure] = self.get(figure, name, *args)
        return _fixed[uuid, figure]


# Fields that count nanoseconds: the thermal policy, which older drivers have, then software and hardware
# thermal slowdown, and the power brake. The power cap is left out, since a busy GPU is meant to reach it.
_SLOWDOWNS = (75, 269, 270, 271)
_UNSIGNED_LONG_LONG = 3
# By UUID: the fields as last read, and our own total.
_slowed: dict[str, tuple[dict[int, int], int]] = {}


def counters(handle: Any, uuid: str | None) -> dict[str, Any]:
    """A DeviceReading's `energy` and `throttled`."""
    calls = Calls()  # Its failures are dropped: no card lacks a figure for them.
    energy = calls.get("energy", "nvmlDeviceGetTotalEnergyConsumption", handle)
    return {
        "energy": energy / 1000 if energy else None,
        "throttled": _throttled(calls, handle, uuid) if uuid else None,
    }


def _throttled(calls: Calls, handle: Any, uuid: str) -> float | None:
    fields = calls.get("time slowed", "nvmlDeviceGetFieldValues", handle, _SLOWDOWNS) or ()
    now = {
        field.fieldId: field.value.ullVal
        for field in fields
        if not field.nvmlReturn and field.valueType == _UNSIGNED_LONG_LONG
    }
    if not now:
        return None
    # The reasons overlap, so of each step only the longest counts.
    before, total = _slowed.get(uuid, (now, max(now.values())))
    total += max(0, *(count - before.get(field, count) for field, count in now.items()))
    _slowed[uuid] = before | now, total
    return total / 1e9
