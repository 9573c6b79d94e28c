"""Loads nvidia-ml-py's module, pynvml, whatever else is installed under that name. Runs in the probe alone.

The package pynvml 11 has a folder of that name, which an import prefers. nvidia-ml-py3 overwrites the file.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from accel_widget import log
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Advice, pip
from accel_widget.vendors.findings import NoBindingsError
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
    # From release 12, pynvml has no module of its own.
    rivals = [
        package
        for package in packages.matching("pynvml|nvidia-ml-py3")
        if packages.release(package.version) < (12,)
    ]
    reinstall = pip("install", "--force-reinstall", "nvidia-ml-py")
    if rivals:
        names = listed(f"{package.name} {package.version}" for package in rivals)
        cause = f"an old package has taken the place of nvidia-ml-py: {names}"
        removal = pip("uninstall", "-y", *(package.name for package in rivals))
        fix = Advice("Remove it. nvidia-ml-py provides the same module, pynvml:", removal, reinstall)
    else:
        cause = "nvidia-ml-py is missing, damaged or too old"
        fix = Advice("Install it again:", reinstall)
    return Finding("nvidia.probe-failed", "error", f"No NVIDIA GPU can be read, because {cause}.", fix)


pynvml = _load()
