"""What a vendor's reader provides: the records in which it answers, and the findings that readers share."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from accel_widget.model import Device, Finding, Holder, Severity, State
from accel_widget.system import container
from accel_widget.text.advice import Advice, Message, as_advice, terminal
from accel_widget.wording import MIB

SMALLEST_JOB = 128 * MIB
# In percent of load. An idle desktop stays below this, and a job seldom does.
_WORKING = 25
# A process can grow between the reading of the device and that of its holders.
_SLACK = 1.05

UNREACHABLE = "The driver cannot reach {device}: {reason}."


@dataclass(frozen=True)
class Opener:
    """A process in this container that has a device's node open, and so may hold the device."""

    holder: Holder
    descriptors: int
    # False where it has other devices open just as often, as after a runtime has only counted them.
    is_singled_out: bool = True
    # False where it has only started the runtime, which takes no memory.
    may_have_context: bool = True


@dataclass(frozen=True)
class DeviceReading:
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
    # The driver's counters, from any start: joules, and seconds slowed by heat or by the power brake.
    # A reader may leave them out unless `may_be_ours`.
    energy: float | None = None
    throttled: float | None = None
    # What the vendor's reader tells the vendor's visibility rules. JSON values only.
    # "identity" is for a cluster: what names a device in any container, where its UUID or address cannot.
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Evidence for ownership.py, where the driver's list of holders may leave ours out or misname them.
    openers: tuple[Opener, ...] | None = None
    # False where memory that the holders do not give to this notebook is known not to be its.
    may_hide_us: bool = True
    # From ownership.py: the bytes of our holders that have no figure each, whether we may hold more than
    # is given to us, and whether some of that may be a stranger's who came after us.
    own_together: int = 0
    own_may_be_more: bool = False
    own_may_be_less: bool = False

    @property
    def is_down(self) -> bool:
        """Whether it is unavailable for more than a moment."""
        return self.device.state == "unavailable" and not self.recovering

    @property
    def unattributed(self) -> int:
        """Memory in use that no listed holder explains."""
        device = self.device
        listed = sum(holder.memory or 0 for holder in device.holders or ())
        return (device.memory.used or 0) - self.baseline - listed - self.own_together

    @property
    def counts_memory_twice(self) -> bool:
        """Holders that add up to more than is used count the same memory, so whose it is is unknown."""
        used = self.device.memory.used
        sizes = [h.memory for h in self.device.holders or () if h.memory]
        return len(sizes) > 1 and used is not None and sum(sizes) > used * _SLACK

    @property
    def has_unseen_holder(self) -> bool:
        """Whether the device is busy with more than its listed holders account for."""
        device = self.device
        if device.state != "busy" or not device.holders:
            return device.state == "busy"
        is_measured = all(holder.memory is not None or holder.inferred for holder in device.holders)
        return is_measured and not device.memory.shared and self.unattributed >= SMALLEST_JOB


@dataclass(frozen=True)
class DriverReport:
    """All that one vendor's driver said in one pass."""

    vendor: str
    readings: tuple[DeviceReading, ...] = ()
    findings: tuple[Finding, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(reading.device for reading in self.readings)

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(reading.device.id for reading in self.readings)

    @property
    def working(self) -> tuple[DeviceReading, ...]:
        return tuple(reading for reading in self.readings if not reading.is_down)

    @property
    def in_sight(self) -> tuple[DeviceReading, ...]:
        """The working devices that no mask is known to hide."""
        return tuple(reading for reading in self.working if reading.device.visible is not False)

    @property
    def integrated(self) -> bool:
        return all(reading.integrated for reading in self.working)

    @property
    def has_fault(self) -> bool:
        return any(finding.severity != "info" for finding in self.findings)

    def architecture(self, device: Device) -> str | None:
        """As in sm_90 or gfx942. A slice has its GPU's."""
        family = (r for r in self.readings if r.device.id in (device.id, device.parent))
        return next(filter(None, (r.extra.get("architecture") for r in family)), None)


class Probe(Protocol):
    """What the probe offers a vendor's reader."""

    @property
    def timeout(self) -> float:
        """Seconds of silence after which the supervisor gives up on the probe."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The kernel's present values of the vendor's `settings` and `layout_variables`, by name."""

    @property
    def kernel(self) -> int:
        """Its PID."""

    def enter(self, index: int | None) -> bool:
        """Announce the device about to be read, or None for none. False: it hung or crashed; leave it.

        A negative index stands for a library that the reader can do without.
        """

    def holder(self, pid: int, memory: int | None) -> Holder:
        """Describe the process that has this PID in our own namespace."""


class Reader(Protocol):
    """Runs in the probe alone, since it loads the vendor's libraries."""

    def read(self, probe: Probe) -> DriverReport: ...


def may_be_ours(holders: Sequence[Holder] | None, state: State) -> bool:
    """Whether this kernel or a child may hold a device. In a container, the driver's PIDs name nobody."""
    if not holders:
        return holders is None or state == "busy"
    return any(holder.own or holder.name is None for holder in holders)


def is_working(utilization: int | None) -> bool:
    """What a device's load says of its state, where its memory says nothing."""
    return utilization is not None and utilization >= _WORKING


class NoBindingsError(ImportError):
    """A reader's module raises it on import, where it knows why the vendor's bindings cannot be used."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Template:
    """A finding with {blanks} in its message and its fix. Calling it fills them in."""

    def __init__(self, severity: Severity, code: str, message: str, fix: Message) -> None:
        self._severity = severity
        self.code = code
        self._message = message
        self._fix = as_advice(fix)

    def __call__(self, device: str | None = None, **blanks: object) -> Finding:
        blanks = {"device": device, "index": index_of(device or ""), **blanks}
        actions = [
            action._replace(words=tuple(word.format(**blanks) for word in action.words))
            for action in self._fix.actions
        ]
        fix = Advice(self._fix.sentence.format(**blanks), *actions)
        return Finding(self.code, self._severity, self._message.format(**blanks), fix, device=device)


as_error = partial(Template, "error")
as_warning = partial(Template, "warning")
as_info = partial(Template, "info")


def index_of(device: str) -> str:
    """What the vendor's tool calls the card of a device, as in 1 for nvidia:1.0."""
    return device.partition(":")[2].partition(".")[0]


def may_open(node: Path | str) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def without_driver(cards: Iterable[Path], listed: Collection[str | None]) -> list[str]:
    """The addresses of unlisted cards that no driver has, not even one for virtual machines."""
    return [card.name for card in cards if card.name not in listed and not os.path.lexists(card / "driver")]


def no_permission(code: str, device: str, node: str) -> Finding:
    fix = f"Ask an administrator for read and write access to {node}."
    return Finding(code, "warning", f"This user may not open {device}.", fix, device=device)


def metric_failed(code: str, device: str, figures: Iterable[str], tool: str) -> Finding:
    message = f"The driver failed to read {device}: {', '.join(figures)}."
    fix = Advice("Those figures are shown as unknown. Compare in a terminal:", terminal(tool))
    return Finding(code, "warning", message, fix, device=device)


def no_card(code: str, maker: str) -> Finding:
    """For an image that has a vendor's software, where nothing shows a card."""
    if container.in_sandbox():
        message = f"Software for {maker} is installed, but this sandbox was given no {maker} card."
        fix = "If you expected one, ask for it where the sandbox is started."
    else:
        message = f"Software for {maker} is installed, but this machine has no {maker} card."
        fix = "If you expected one, choose a machine that has one."
    return Finding(code, "info", message, fix)
