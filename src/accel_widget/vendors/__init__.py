"""A folder for each vendor, with all that is particular to it. vendor.py says what a folder holds."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping

from accel_widget.vendors.vendor import Vendor

# In the order in which their devices are listed.
_FOLDERS = ("nvidia", "amd", "intel", "gaudi", "tpu", "apple", "ascend", "neuron")


class _Vendors(Mapping[str, Vendor]):
    """Each is imported when it is first asked for, so that a probe loads only its own."""

    def __init__(self) -> None:
        self._loaded: dict[str, Vendor] = {}

    def __getitem__(self, name: str) -> Vendor:
        if name in _FOLDERS and name not in self._loaded:
            self._loaded[name] = importlib.import_module(f"{__name__}.{name}").VENDOR
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_FOLDERS)

    def __len__(self) -> int:
        return len(_FOLDERS)


VENDORS = _Vendors()
