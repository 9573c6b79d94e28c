"""How the Neuron runtime numbers cores, and how its variables name them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from accel_widget.vendors.neuron import COUNT, GROUPING, RANGE
from accel_widget.vendors.pinning import Mask
from accel_widget.vendors.readings import DriverReport

_DEFAULT_GROUPS = {"Inferentia": 1, "Inferentia2": 1, "Trainium1": 1, "Trainium2": 2, "Trainium3": 2}
_GROUPABLE = 8

# Each device's logical cores, by id, ascending.
Numbering = Mapping[str, range]


class CoreError(Exception):
    """The variables cannot be matched to cores. The message is a clause."""

    def __init__(self, problem: str, fix: str, code: str = "mask.invalid") -> None:
        super().__init__(problem)
        self.fix, self.code = fix, code


def per_device(mask: Mask, report: DriverReport) -> int:
    """Logical cores. A host's devices are all alike, so one that did not answer is like the rest."""
    counts = {reading.extra.get("cores") for reading in report.readings} - {None}
    if len(counts) != 1:
        raise CoreError("the driver does not say how many cores a device has", "Update aws-neuronx-dkms.")
    physical = int(counts.pop() or 0)
    if physical < _GROUPABLE:
        return physical
    given = {name: value for name in GROUPING if (value := (mask.get(name) or "").strip())}
    shown = " and ".join(f"{name}={value!r}" for name, value in given.items())
    if not set(given.values()) <= {"1", "2"}:
        raise CoreError(f"{shown} must be 1 or 2", "Correct it where it is set.")
    if len(set(given.values())) > 1:
        raise CoreError(f"{shown} disagree", "Give both the same value.", "mask.contradiction")
    name = next((device.name for device in report.devices if device.name), "")
    group = int(next(iter(given.values()), 0)) or _DEFAULT_GROUPS.get(name)
    if group is None:
        raise CoreError("it is unknown how this model groups its cores", f"Set {GROUPING[0]} to 1 or 2.")
    return physical // group


def numberings(width: int, report: DriverReport) -> list[Numbering]:
    """One, or two where a container has only some devices and they are not the first.

    AWS's container guide numbers cores across the host, while its runtime's header speaks of ids that
    are the container's own. Only what holds under both is relied on.
    """
    on_host = {d.id: range(d.index * width, (d.index + 1) * width) for d in report.devices}
    from_zero = {d.id: range(n * width, (n + 1) * width) for n, d in enumerate(report.devices)}
    return [on_host] if on_host == from_zero else [on_host, from_zero]


def parse(value: str) -> list[range]:
    """The entries of a list such as 3-5,6. They stay ranges, however many cores they span."""
    spans = []
    for entry in value.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", entry.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            fix = "Write one ascending range, such as 0-3, where it is set."
            raise CoreError(f"{entry!r} in {RANGE}={value!r} is no core or range of cores", fix)
        spans.append(span)
    return spans


def covered(spans: list[range], numbering: Numbering) -> dict[str, list[int]] | None:
    """The named cores of each device that has any. None if one of them is on no device."""
    known = {core for own in numbering.values() for core in own}
    if any(len(span) > len(known) or not known.issuperset(span) for span in spans):
        return None
    named = {core for span in spans for core in span}
    return {id_: mine for id_, own in numbering.items() if (mine := [core for core in own if core in named])}


def spell(cores: list[int]) -> str:
    """A range and never a list, which older runtimes reject."""
    return f"{cores[0]}-{cores[-1]}" if cores[1:] else str(cores[0])


def count(mask: Mask) -> int:
    """How many cores the runtime is to pick for itself. 0 is all of them."""
    value = (mask.get(COUNT) or "0").strip()
    if not re.fullmatch("[0-9]{1,9}", value):
        raise CoreError(f"{COUNT}={mask[COUNT]!r} is no number of cores", "Correct it where it is set.")
    return int(value)
