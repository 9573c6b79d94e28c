"""What a vendor provides, and the private records in which it answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from accel_widget.model import Device, Finding, Holder, Memory
from accel_widget.wording import MIB

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification

# A vendor's variables, by name. None is an unset variable.
Mask = Mapping[str, str | None]

_SMALLEST_JOB = 128 * MIB


@dataclass(frozen=True)
class Reading:
    """A device as the probe read it, before anything is known of pins."""

    device: Device
    # Memory that the driver counts as used on an idle device.
    baseline: int = 0
    # True for a device that is usable only through its slices.
    split: bool = False
    # True for a device that is unavailable only for a moment, so that a pin of it still makes sense.
    recovering: bool = False
    # True for a GPU that is part of the processor. Bare numbers and `auto` prefer any other accelerator.
    integrated: bool = False
    # What the vendor's reader tells the vendor's visibility rules. JSON values only.
    extra: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_down(self) -> bool:
        """Whether it is unavailable for more than a moment."""
        return self.device.state == "unavailable" and not self.recovering

    @property
    def unattributed(self) -> int:
        """Memory in use that no listed holder explains."""
        device = self.device
        return (device.memory.used or 0) - self.baseline - sum(h.memory or 0 for h in device.holders or ())

    @property
    def has_unseen_holder(self) -> bool:
        """Whether the device is busy with more than its listed holders account for."""
        device = self.device
        if device.state != "busy" or not device.holders:
            return device.state == "busy"
        measured = not device.memory.shared and all(holder.memory is not None for holder in device.holders)
        return measured and self.unattributed >= _SMALLEST_JOB


@dataclass(frozen=True)
class Report:
    """All that one vendor's driver said in one pass."""

    vendor: str
    readings: tuple[Reading, ...] = ()
    findings: tuple[Finding, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(reading.device for reading in self.readings)


@dataclass(frozen=True)
class Visibility:
    """What a mask means on a machine, as device ids. None: it cannot be told."""

    # What the mask names, which can be more than one process sees.
    allowed: tuple[str, ...] | None
    # What a runtime started under the mask sees, in the runtime's order if `ordered`.
    visible: tuple[str, ...] | None
    ordered: bool = True
    # What else the user's code needs in order to reach a device, or to keep off it, by id.
    hints: Mapping[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Plan:
    """The variables that make a pin, and what the reply must add."""

    variables: Mask
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What the user's code must do before the runtime starts, if the pin is to bind.
    requirement: str | None = None


@dataclass(frozen=True)
class Runtime:
    """How far the vendor's runtime has come in this process.

    `loaded` is a runtime that may have tried to start and found no device, which leaves no trace.
    """

    phase: Literal["absent", "loaded", "started"]
    # What a started runtime sees, in the form that `Vendor.identify` takes. None: it would not say.
    identities: tuple[str, ...] | None = None
    # False where a sign of the start can come before the runtime reads its mask.
    settled: bool = True


@dataclass(frozen=True)
class Measured:
    """Memory figures that the user's framework gave where the driver has none, by device id."""

    memory: Mapping[str, Memory] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


class Probe(Protocol):
    """What the probe offers a vendor's reader."""

    @property
    def timeout(self) -> float:
        """Seconds of silence after which the supervisor gives up on the probe."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The kernel's present values of the vendor's `settings` and `layout_variables`, by name."""

    def enter(self, index: int | None) -> bool:
        """Announce the device about to be read, or None for none. False: it hung or crashed; leave it.

        A negative index stands for a library that the reader can do without.
        """

    def holder(self, pid: int, memory: int | None) -> Holder:
        """Describe the process that has this PID in our own namespace."""


class Reader(Protocol):
    """Runs in the probe alone, since it loads the vendor's libraries."""

    def read(self, probe: Probe) -> Report: ...


# A simulated machine: its report at a moment, in seconds since the epoch.
Simulation = Callable[[float], Report]


class Vendor(ABC):
    """All but `reader` and `verification` run in the kernel, and must load none of the vendor's libraries."""

    name: str
    title: str
    runtime_name: str
    # The device type in torch's names, as in cuda:0.
    torch_type: str
    # Every variable that `visibility` reads or `plan` writes.
    # Empty for a vendor that cannot be pinned.
    variables: tuple[str, ...]
    # Those of them that decide how the hardware is divided into devices.
    layout_variables: tuple[str, ...] = ()
    # Those of them that are another vendor's, and that a pin leaves alone where that vendor is present.
    borrowed_variables: tuple[str, ...] = ()
    # The traits of `Accel` that the reader needs.
    settings: tuple[str, ...] = ()
    # What PJRT_DEVICE calls these devices.
    xla_type: str | None = None
    # Whether people call these devices gpu0, gpu1 and so on.
    is_gpu: bool = False
    # Whether a process takes just one device of its mask and leaves the rest to its ranks.
    one_per_process: bool = False

    @abstractmethod
    def present(self) -> bool:
        """Whether to start a probe. Errs towards yes."""

    @abstractmethod
    def reader(self) -> Reader: ...

    @abstractmethod
    def visibility(self, mask: Mask, report: Report) -> Visibility:
        """Read a mask as the driver does."""

    @abstractmethod
    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: Report) -> Plan:
        """The variables that expose exactly `chosen`. Raises PinError where none can.

        `inherited` is the mask at launch, then the present one without our own pin.
        """

    @abstractmethod
    def runtime(self) -> Runtime:
        """Look at the runtime in this process without starting it. Called around every cell."""

    @abstractmethod
    def identify(self, identities: Sequence[str], report: Report) -> tuple[str, ...] | None:
        """The ids of a started runtime's devices, or None if one is not in the report."""

    @abstractmethod
    def simulations(self) -> Mapping[str, Simulation]:
        """The machines of `%accel demo`, by name."""

    @abstractmethod
    def works_with(self, torch: TorchBuild) -> bool:
        """Whether this torch, with the other installed packages, can compute on these devices."""

    def in_runtime_order(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        """How a runtime will list the devices of a pin. Most keep the order of the mask."""
        return chosen

    def smallest_pin(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        """The smallest allowed set that has these devices in it, or none. Most vendors allow any set."""
        return chosen

    def torch_names(self, visible: Sequence[str], mask: Mask, report: Report) -> Mapping[str, str]:
        """What torch calls a runtime's devices, by id. One that torch passes over is left out."""
        return {id_: f"{self.torch_type}:{position}" for position, id_ in enumerate(visible)}

    def measure(self, report: Report, visible: Sequence[str]) -> Measured:
        """Ask a framework that the user's code has started. Never called beside a running cell."""
        return Measured()

    def verification(self) -> Verification:
        """The vendor's own tool and runtime, against which `verify` checks us."""
        from accel_widget.vendors.verification import Verification

        return Verification()

    def mask_changed(self) -> None:  # noqa: B027 - most vendors have nothing to do
        """Drop what the user's frameworks remember of the old mask."""
