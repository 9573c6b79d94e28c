"""Compares our figures with the vendor's tool. They move, so the tool is read between two of our readings."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from accel_widget.model import Device
from accel_widget.vendors.verification import Listing
from accel_widget.verify.trial import Check, TrialDevice
from accel_widget.wording import MIB

_ATTEMPTS, _PAUSE = 4, 0.3

# "absent": the tool has no such figure. "unknown": only the tool has. "moving": too fast to compare.
_Verdict = Literal["agrees", "differs", "moving", "unknown", "absent"]


@dataclass(frozen=True)
class Attempt:
    """One device. None where it was not listed."""

    before: Device | None
    tool: Device | None
    after: Device | None


@dataclass(frozen=True)
class _Figure:
    name: str
    field: str
    # None for what must be equal.
    unit: str | None = None
    # In that unit. The listing has that of memory.
    tolerance: float = 0
    # A further tolerance, as a share of the figure.
    share: float = 0

    def read(self, device: Device) -> Any:
        value = attrgetter(self.field)(device)
        if value is None:
            return None
        if self.field == "holders":
            return {holder.pid for holder in value}
        return value / MIB if self.unit == " MiB" else value


_FIGURES = (
    _Figure("name", "name"),
    _Figure("UUID", "uuid"),
    _Figure("PCI address", "pci"),
    _Figure("module id", "module_id"),
    *(_Figure(f"{part} memory", f"memory.{part}", " MiB") for part in ("total", "used", "free")),
    _Figure("load", "utilization", "%", 10),
    _Figure("temperature", "temperature", " °C", 3),
    # A tool wakes the device that it reads. One idle H100 gave 71 W and 98 W a second apart.
    _Figure("power", "power", " W", 10, 0.3),
    _Figure("power limit", "power_limit", " W", 1),
    _Figure("holders", "holders"),
)


def compare(trial: TrialDevice, begin: Callable[[], None], timeout: float) -> list[Check]:
    """A check for each device. `begin` starts the deadline of an attempt, and `timeout` is a command's."""
    rounds: list[list[dict[str, Device]]] = []
    while True:
        begin()
        before = trial.report()
        listing = trial.verification.listing(before, timeout)
        after = trial.report()
        rounds.append([{d.id: d for d in some} for some in (before.devices, listing.devices, after.devices)])
        ids = dict.fromkeys(id_ for found in rounds[-1] for id_ in found)
        checks = [
            judge(
                id_,
                [Attempt(*(found.get(id_) for found in round_)) for round_ in rounds],
                listing,
                is_explained=any(finding.device in (id_, None) for finding in after.findings),
            )
            for id_ in ids
        ]
        if len(rounds) == _ATTEMPTS or all(check.result != "fail" for check in checks):
            return checks
        time.sleep(_PAUSE)


def judge(id_: str, attempts: Sequence[Attempt], listing: Listing, *, is_explained: bool = False) -> Check:
    """`is_explained`: a finding tells the user why some figure is unknown."""
    tool, last = listing.tool, attempts[-1]
    ours = last.after or last.before
    if ours is None:
        return Check("figures", id_, "fail", f"{tool} lists this device, and we do not.")
    # A GPU that is split into slices is unavailable too, but has figures.
    if ours.state == "unavailable" and ours.memory.total is None and ours.temperature is None:
        return Check("figures", id_, "skip", "The device is unavailable.")
    if last.tool is None:
        return Check("figures", id_, "fail", f"We list this device, and {tool} does not.")
    verdicts = {figure: _verdict(figure, attempts, listing) for figure in _FIGURES}
    wrong = [
        _difference(figure, ours, last.tool, tool)
        for figure, verdict in verdicts.items()
        # To lack a sensor is no wrong figure, but the gauge is the point of a card.
        if verdict == "differs" or (verdict == "unknown" and figure.unit == " MiB" and not is_explained)
    ]

    def sentence(opening: str, verdict: _Verdict) -> list[str]:
        names = [figure.name for figure in _FIGURES if verdicts[figure] == verdict]
        return [f"{opening} {', '.join(names)}."] if names else []

    agreed = sentence(f"{tool} agrees on", "agrees")
    sentences = wrong or [
        *(agreed or [f"{tool} has no figure to compare for this device."]),
        *sentence("Moving too fast to compare:", "moving"),
        *sentence("Unknown to us:", "unknown"),
    ]
    if not listing.independent:
        sentences.append(f"This is not independent: our own figures come from {tool} too.")
    if wrong:
        return Check("figures", id_, "fail", " ".join(sentences))
    return Check("figures", id_, "pass" if agreed else "skip", " ".join(sentences))


def _verdict(figure: _Figure, attempts: Sequence[Attempt], listing: Listing) -> _Verdict:
    def values(*devices: Device | None) -> list[Any]:
        return [value for device in devices if device and (value := figure.read(device)) is not None]

    pairs = [(values(a.before, a.after), theirs) for a in attempts for theirs in values(a.tool)]
    if not pairs:
        return "absent"
    if not (pairs := [(ours, theirs) for ours, theirs in pairs if ours]):
        return "unknown"
    if figure.name == "holders":  # We also list those that only draw.
        if not (pairs := [(ours, theirs) for ours, theirs in pairs if theirs or not any(ours)]):
            return "absent"  # In a container the tool lists nobody, which confirms none of ours.
        if any(theirs <= set().union(*ours) for ours, theirs in pairs):
            return "agrees"
        always_missed = set.intersection(*(theirs.difference(*ours) for ours, theirs in pairs))
        return "differs" if always_missed else "moving"
    if figure.unit is None:
        return "agrees" if any(theirs in ours for ours, theirs in pairs) else "differs"

    def is_near(theirs: float, ours: Sequence[float], margin: float = 0) -> bool:
        tolerance = listing.memory_tolerance / MIB if figure.unit == " MiB" else figure.tolerance
        margin += tolerance + figure.share * min(theirs, *ours)
        return min(ours) - margin <= theirs <= max(ours) + margin

    if any(is_near(theirs, ours) for ours, theirs in pairs):
        return "agrees"
    # A figure that jumps about is wrong only if the tool stays further off than it jumps.
    everything = [value for ours, _ in pairs for value in ours]
    jump = max(everything) - min(everything)
    return "moving" if any(is_near(theirs, everything, jump) for _, theirs in pairs) else "differs"


def _difference(figure: _Figure, ours: Device, theirs: Device, tool: str) -> str:
    if figure.name == "holders":
        return f"{tool} lists a compute process that we do not."
    if figure.name == "UUID":  # It identifies the machine.
        return f"The UUID is not the one that {tool} shows."

    def shown(device: Device) -> str:
        if (value := figure.read(device)) is None:
            return "unknown"
        return f"{value:.0f}{figure.unit}" if figure.unit else str(value)

    return f"Our {figure.name} is {shown(ours)}, and {tool} shows {shown(theirs)}."
