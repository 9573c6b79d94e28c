"""A pin is one ascending range of cores, within the range that the kernel was launched with."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from accel_widget import log
from accel_widget.model import Device, Finding, PinError
from accel_widget.system import descriptors
from accel_widget.text.advice import Advice, set_variable, unset_variable
from accel_widget.text.host import this_kernel
from accel_widget.text.outside import outside, quoted
from accel_widget.vendors.neuron import COUNT, GROUPING, NODES, RANGE
from accel_widget.vendors.pinning import Mask, Pinning, PinPlan, RuntimeStatus, Visibility, mask_fix
from accel_widget.vendors.readings import DriverReport

_FRAMEWORKS = ("libneuronxla", "torch_neuronx", "torch_neuron")
_CANNOT_HIDE = "Neuron has no setting that hides every core. To leave them free, do not use 'xla'."

_DEFAULT_GROUPS = {"Inferentia": 1, "Inferentia2": 1, "Trainium1": 1, "Trainium2": 2, "Trainium3": 2}
_GROUPABLE = 8

# Each device's logical cores, by id, ascending.
Numbering = Mapping[str, range]


class NeuronPinning(Pinning):
    runtime_name = "The Neuron runtime"
    keeps_order = False

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        """A device is visible if any of its cores is."""
        # torch_xla takes an empty range for an unset one.
        value = mask.get(RANGE)
        try:
            return _by_range(value, mask, report) if value else _by_count(mask, report)
        except CoreError as error:
            log.swallowed()
            message = f"The visible Neuron cores are unknown: {error}."
            finding = Finding(error.code, "warning", message, error.fix)
            # Without a range, no device is set aside for anyone else.
            return Visibility(None if value else report.ids, None, findings=(finding,))

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        if not chosen:
            raise PinError(_CANNOT_HIDE)
        launch, ids = inherited[0], [device.id for device in chosen]
        try:
            width = _cores_per_device(inherited[-1], report)
            offers = list(_offers(launch, width, report))
        except CoreError as error:
            raise PinError(f"A pin needs the devices' core numbers, but {error}. {error.fix}") from None
        offer = offers[0]
        taken = [core for id_ in ids for core in offer[id_]]
        value: str | None
        if any(other[id_] != offer[id_] for other in offers for id_ in ids):
            if launch.get(RANGE) or len(chosen) < len(report.devices):
                raise PinError(
                    "This container has only some of the host's Neuron devices, and the runtime may number "
                    "their cores from the host's first device or from the container's. Start the container "
                    f"with just the devices that you need, and without {RANGE}."
                )
            value = None
        elif not all(offer[id_] for id_ in ids):
            raise PinError(
                f"{this_kernel().capitalize()} was launched with {RANGE}={quoted(launch[RANGE])}, which "
                f"leaves it only half of a logical core. Set {GROUPING[0]} as it was at launch."
            )
        elif not _is_run(taken):
            raise _gap(chosen, offer, self.visibility(launch, report).allowed, report)
        else:
            value = _spell_cores(taken)
        notes = tuple(
            f"Only {len(offer[id_])} of the {width} cores of {id_}, since {this_kernel()} was launched "
            f"with {RANGE}={outside(launch[RANGE])}."
            for id_ in ids
            if len(offer[id_]) < width
        )
        # The range overrides a count, but some libraries size their work by the count alone.
        unset = {COUNT: None} if any(mask.get(COUNT) is not None for mask in inherited) else {}
        return PinPlan({RANGE: value, **unset}, notes, tuple(_warnings(len(taken), launch, chosen)))

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> dict[str, str]:
        """Each device's first core. XLA counts the cores that it is given from 0."""
        try:
            width = _cores_per_device(mask, report)
        except CoreError:
            log.swallowed()
            return dict.fromkeys(visible[:1], "xla:0")
        found: dict[str, list[int]] = {}
        with log.suppress(CoreError):
            found = _covered(_parse_cores(mask.get(RANGE) or ""), width, report)
        widths = [len(found[id_]) if list(found) == list(visible) else width for id_ in visible]
        return {id_: f"xla:{sum(widths[:place])}" for place, id_ in enumerate(visible)}

    def runtime(self) -> RuntimeStatus:
        # The runtime reserves its cores as it starts, and holds their devices' nodes from then on.
        if nodes := descriptors.own_nodes(NODES):
            return RuntimeStatus("started", nodes)
        return RuntimeStatus("loaded" if any(name in sys.modules for name in _FRAMEWORKS) else "absent")

    def smallest_pin(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        """The runtime takes one unbroken range."""
        indices = [device.index for device in chosen]
        return [device for device in report.devices if min(indices) <= device.index <= max(indices)]


def _by_count(mask: Mask, report: DriverReport) -> Visibility:
    everything, count = report.ids, _count_cores(mask)
    if not count and not any(mask.get(name) for name in GROUPING):
        return Visibility(everything, everything)
    width = _cores_per_device(mask, report)
    total = width * len(everything)
    if count > total:
        message = f"{COUNT}={quoted(mask[COUNT])} asks for more than the {total} Neuron cores here."
        fix = Advice("Ask for no more than there are:", set_variable(COUNT, total))
        return Visibility(everything, (), findings=(Finding("mask.hides-all", "warning", message, fix),))
    if not count or count > total - width:
        return Visibility(everything, everything)
    hint = f"The runtime takes any {count} free {'cores' if count > 1 else 'core'}, unless you pin"
    return Visibility(everything, None, hints=dict.fromkeys(everything, hint))


def _by_range(value: str, mask: Mask, report: DriverReport) -> Visibility:
    spans = _parse_cores(value)
    width = _cores_per_device(mask, report)
    found = _covered(spans, width, report)
    named = tuple(found)
    problem = None
    if not found:
        here = {core for own in _numberings(width, report)[0].values() for core in own}
        stray = next((end for span in spans for end in (span[0], span[-1]) if end not in here), None)
        problem = "some of its cores are not here" if stray is None else f"there is no core {stray} here"
    elif gap := next((after for before, after in pairwise(spans) if after.start != before.stop), None):
        problem = f"the cores must ascend without a gap, and {gap.start} does not follow on"
    if problem:
        message = f"The Neuron runtime cannot start with {RANGE}={quoted(value)}: {problem}."
        # A container's cores can be numbered in two ways, so no range is sure to name them all.
        fix = mask_fix(RANGE, None, is_gpu=False)
        return Visibility(named, (), findings=(Finding("mask.hides-all", "warning", message, fix),))
    findings = []
    total = sum(map(len, spans))
    if (mask.get(COUNT) or "0").strip() not in ("0", str(total)):
        message = f"{COUNT}={quoted(mask[COUNT])} is overridden by {RANGE}={quoted(value)}."
        findings.append(
            Finding(
                "mask.contradiction",
                "warning",
                message,
                Advice(f"Unset {COUNT}:", unset_variable(COUNT)),
            )
        )
    hints = {id_: f"with {len(own)} of its {width} cores" for id_, own in found.items() if len(own) < width}
    return Visibility(named, named, hints=hints, findings=tuple(findings))


def _covered(spans: list[range], width: int, report: DriverReport) -> dict[str, list[int]]:
    """A range that fits only one of two numberings is read in that one. Empty if it fits none."""
    fits = [found for n in _numberings(width, report) if (found := _covered_devices(spans, n))]
    if any(found != fits[0] for found in fits):
        fix = f"Unset {RANGE}, and give the container only the devices that it should use."
        raise CoreError(f"{RANGE} may count from the host's first device or from this container's", fix)
    return fits[0] if fits else {}


def _offers(launch: Mask, width: int, report: DriverReport) -> Iterator[dict[str, list[int]]]:
    """The cores that a pin of each device takes, in each numbering that the launch range leaves open.

    A device that the range covers in part offers that part. One outside it takes --force, and is whole.
    """
    try:
        spans, launch_width = _parse_cores(launch.get(RANGE) or ""), _cores_per_device(launch, report)
    except CoreError:  # Unset, or so unclear that every pin takes --force.
        log.swallowed()
        spans, launch_width = [], width
    then = _numberings(launch_width, report)
    now = _numberings(width, report)
    granted = [_covered_devices(spans, numbering) for numbering in then]
    for numbering, given in zip(now, granted, strict=True):
        if given or not any(granted):
            offer = {id_: list(own) for id_, own in numbering.items()}
            for id_, part in (given or {}).items():
                offer[id_] = [c for c in offer[id_] if set(_overlapping(c, width, launch_width)) <= set(part)]
            yield offer


def _overlapping(core: int, width: int, other_width: int) -> range:
    """The cores that overlap this one where a device has `other_width` of them."""
    return range(core * other_width // width, ((core + 1) * other_width - 1) // width + 1)


def _is_run(taken: list[int]) -> bool:
    return all(after == before + 1 for before, after in pairwise(taken))


def _gap(
    chosen: Sequence[Device], offer: dict[str, list[int]], allowed: Sequence[str] | None, report: DriverReport
) -> PinError:
    usable = [d for d in report.devices if d.state != "unavailable" and (not allowed or d.id in allowed)]
    windows = (usable[n : n + len(chosen)] for n in range(len(usable) - len(chosen) + 1))
    runs = [
        f"neuron:{window[0].index}-{window[-1].index}" if window[1:] else window[0].id
        for window in windows
        if _is_run([core for device in window for core in offer[device.id]])
    ]
    advice = f"These sets of {len(chosen)} work: {', '.join(runs)}." if runs else "Pin fewer devices."
    named = ",".join(device.id for device in chosen)
    return PinError(f"Neuron takes one unbroken range of cores, and those of {named} have a gap. {advice}")


def _warnings(total: int, launch: Mask, chosen: Sequence[Device]) -> Iterator[str]:
    # The runtime's own error lists these counts (huggingface/optimum-neuron#619).
    if chosen[0].name == "Trainium1" and total not in (1, 2, 8, 16) and total % 32:
        yield (
            f"On Trainium1, collectives need 1, 2, 8, 16 or a multiple of 32 cores, and this pin "
            f"has {total}. A model that is sharded over all of them may fail to load."
        )
    with log.suppress(CoreError):
        if not launch.get(RANGE) and 0 < _count_cores(launch) < total:
            yield (
                f"This pin takes {total} cores, but {this_kernel()} was launched with "
                f"{COUNT}={outside(launch[COUNT])}."
            )


PINNING = NeuronPinning


class CoreError(Exception):
    """The variables cannot be matched to cores. The message is a clause."""

    def __init__(self, problem: str, fix: str, code: str = "mask.invalid") -> None:
        super().__init__(problem)
        self.fix, self.code = fix, code


def _cores_per_device(mask: Mask, report: DriverReport) -> int:
    """Logical cores. A host's devices are all alike, so one that did not answer is like the rest."""
    counts = {reading.extra.get("cores") for reading in report.readings} - {None}
    if len(counts) != 1:
        raise CoreError("the driver does not say how many cores a device has", "Update aws-neuronx-dkms.")
    physical = int(counts.pop() or 0)
    if physical < _GROUPABLE:
        return physical
    given = {name: value for name in GROUPING if (value := (mask.get(name) or "").strip())}
    shown = " and ".join(f"{name}={quoted(value)}" for name, value in given.items())
    if not set(given.values()) <= {"1", "2"}:
        raise CoreError(f"{shown} must be 1 or 2", "Correct it where it is set.")
    if len(set(given.values())) > 1:
        raise CoreError(f"{shown} disagree", "Give both the same value.", "mask.contradiction")
    name = next((device.name for device in report.devices if device.name), "")
    group = int(next(iter(given.values()), 0)) or _DEFAULT_GROUPS.get(name)
    if group is None:
        raise CoreError("it is unknown how this model groups its cores", f"Set {GROUPING[0]} to 1 or 2.")
    return physical // group


def _numberings(width: int, report: DriverReport) -> list[Numbering]:
    """One, or two where a container has only some devices and they are not the first.

    AWS's container guide numbers cores across the host, while its runtime's header speaks of ids that
    are the container's own. Only what holds under both is relied on.
    """
    on_host = {d.id: range(d.index * width, (d.index + 1) * width) for d in report.devices}
    from_zero = {d.id: range(n * width, (n + 1) * width) for n, d in enumerate(report.devices)}
    return [on_host] if on_host == from_zero else [on_host, from_zero]


def _parse_cores(value: str) -> list[range]:
    """The entries of a list such as 3-5,6. They stay ranges, however many cores they span."""
    spans = []
    for entry in value.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", entry.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            fix = "Write one ascending range, such as 0-3, where it is set."
            raise CoreError(f"{quoted(entry)} in {RANGE}={quoted(value)} is no core or range of cores", fix)
        spans.append(span)
    return spans


def _covered_devices(spans: list[range], numbering: Numbering) -> dict[str, list[int]] | None:
    """The named cores of each device that has any. None if one of them is on no device."""
    known = {core for own in numbering.values() for core in own}
    if any(len(span) > len(known) or not known.issuperset(span) for span in spans):
        return None
    named = {core for span in spans for core in span}
    return {id_: mine for id_, own in numbering.items() if (mine := [core for core in own if core in named])}


def _spell_cores(cores: list[int]) -> str:
    """A range and never a list, which older runtimes reject."""
    return f"{cores[0]}-{cores[-1]}" if cores[1:] else str(cores[0])


def _count_cores(mask: Mask) -> int:
    """How many cores the runtime is to pick for itself. 0 is all of them."""
    value = (mask.get(COUNT) or "0").strip()
    if not re.fullmatch("[0-9]{1,9}", value):
        raise CoreError(f"{COUNT}={quoted(mask[COUNT])} is no number of cores", "Correct it where it is set.")
    return int(value)
