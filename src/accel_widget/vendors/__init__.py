"""A folder for each vendor, with all that is particular to it. `Vendor` says what a folder holds.

Every machine loads this much of every vendor, so the rest waits until it is needed.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from accel_widget.frameworks.contract import TorchPlugin
    from accel_widget.model import Device
    from accel_widget.vendors.pinning import Pinning
    from accel_widget.vendors.readings import Reader
    from accel_widget.vendors.simulation import Simulation
    from accel_widget.vendors.software import Software
    from accel_widget.vendors.verification import Verification


# In the order in which their devices are listed.
_FOLDERS = ("nvidia", "amd", "intel", "gaudi", "tpu", "apple", "ascend", "neuron")


class RayResource(NamedTuple):
    """How Ray hands out a vendor's devices. Source: ray/_private/accelerators/ in Ray 2.61."""

    name: str
    # Where it writes a worker's devices. None for a vendor that has no mask.
    variable: str | None
    # Other variables on which the meaning of that one depends, besides the vendor's `layout_variables`.
    depends_on: tuple[str, ...] = ()


class Vendor(NamedTuple):
    """A vendor's folder has this in its __init__.py, as VENDOR, and a module for each further part.

    Each names its class: read.py as READER, pinning.py as PINNING, software.py as SOFTWARE and
    verification.py as VERIFICATION. demo.py has SIMULATIONS. All but the reader may be left out.
    """

    name: str
    title: str
    # Whether to start a probe. It loads nothing, and errs towards yes.
    present: Callable[[], bool]
    # The device type in torch's names, as in cuda:0.
    torch_type: str
    torch_plugin: TorchPlugin | None = None
    # What the frameworks call its platform, in the spelling of PJRT_DEVICE.
    platform: str | None = None
    # Whether people call these devices gpu0, gpu1 and so on.
    is_gpu: bool = False
    # Every variable that its pins read or write. Empty for a vendor that cannot be pinned.
    variables: tuple[str, ...] = ()
    # Those of them that decide how the hardware is divided into devices.
    layout_variables: tuple[str, ...] = ()
    # Those of them that are another vendor's, and that a pin leaves alone where that vendor is present.
    borrowed_variables: tuple[str, ...] = ()
    # Whether a process takes just one device of its mask and leaves the rest to its ranks.
    one_per_process: bool = False
    # The traits of `Accel` that the reader needs.
    settings: tuple[str, ...] = ()
    # A pattern for the nodes that a user of a device has open. With it, we can suggest who may have memory
    # that the driver gives to nobody. None where the holders themselves are found by their open nodes.
    nodes: Callable[[Device], str] | None = None
    # Its own launchers, each with the options that give the number of processes.
    launchers: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    # What other plugins of torch call these devices. A reading's extra["torch_type"] says which is in use.
    other_torch_types: tuple[str, ...] = ()
    # None for devices that Ray does not know.
    ray: RayResource | None = None

    @property
    def torch_types(self) -> tuple[str, ...]:
        return (self.torch_type, *self.other_torch_types)

    def serves(self, torch_type: str | None) -> bool:
        """None stands for any type."""
        return torch_type is None or torch_type in self.torch_types

    @property
    def noun(self) -> str:
        return f"{self.title} {'GPUs' if self.is_gpu else 'devices'}"

    @property
    def reader(self) -> Reader:
        """For the probe alone, since it loads the vendor's libraries."""
        return _part(self.name, "read", "Reader")  # type: ignore[no-any-return]

    @property
    def pinning(self) -> Pinning:
        return _part(self.name, "pinning", "Pinning", self.torch_type)  # type: ignore[no-any-return]

    @property
    def software(self) -> Software:
        return _part(self.name, "software", "Software")  # type: ignore[no-any-return]

    @property
    def verification(self) -> Verification:
        """For verify's throwaway process alone."""
        return _part(self.name, "verification", "Verification")  # type: ignore[no-any-return]

    @property
    def simulations(self) -> Mapping[str, Simulation]:
        """The machines of `%accel demo`, by name."""
        return getattr(_own_module(self.name, "demo"), "SIMULATIONS", {})


@functools.cache
def _part(vendor: str, module: str, kind: str, *arguments: object) -> Any:
    if own := _own_module(vendor, module):
        return getattr(own, kind.upper())(*arguments)
    return getattr(importlib.import_module(f"{__package__}.{module}"), kind)(*arguments)


def _own_module(vendor: str, module: str) -> object:
    name = f"{__package__}.{vendor}.{module}"
    if importlib.util.find_spec(name):
        return importlib.import_module(name)
    from accel_widget.system import installation  # It lists every source file, which would slow a probe.

    installation.require_unchanged(ImportError)  # A part that was removed is not one that was left out.
    return None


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
