"""What the Neuron variables expose. A device is visible if any of its cores is."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from accel_widget import log
from accel_widget.model import Finding
from accel_widget.vendors.neuron import COUNT, GROUPING, RANGE, cores
from accel_widget.vendors.neuron.cores import CoreError
from accel_widget.vendors.pinning import MASK_FIX, Mask, Visibility
from accel_widget.vendors.readings import DriverReport


def visibility(mask: Mask, report: DriverReport) -> Visibility:
    # torch_xla takes an empty range for an unset one.
    value = mask.get(RANGE)
    try:
        return _by_range(value, mask, report) if value else _by_count(mask, report)
    except CoreError as error:
        log.swallowed()
        finding = Finding(error.code, "warning", f"The visible Neuron cores are unknown: {error}.", error.fix)
        # Without a range, no device is set aside for anyone else.
        return Visibility(None if value else _everything(report), None, findings=(finding,))


def _everything(report: DriverReport) -> tuple[str, ...]:
    return tuple(device.id for device in report.devices)


def _by_count(mask: Mask, report: DriverReport) -> Visibility:
    everything, count = _everything(report), cores.count(mask)
    if not count and not any(mask.get(name) for name in GROUPING):
        return Visibility(everything, everything)
    width = cores.per_device(mask, report)
    if count > width * len(everything):
        message = (
            f"{COUNT}={mask[COUNT]!r} asks for more than the {width * len(everything)} Neuron cores here."
        )
        return Visibility(everything, (), findings=(Finding("mask.hides-all", "warning", message, MASK_FIX),))
    if not count or count > width * (len(everything) - 1):
        return Visibility(everything, everything)
    hint = f"The runtime takes any {count} free {'cores' if count > 1 else 'core'}, unless you pin"
    return Visibility(everything, None, hints=dict.fromkeys(everything, hint))


def _by_range(value: str, mask: Mask, report: DriverReport) -> Visibility:
    spans, width = cores.parse(value), cores.per_device(mask, report)
    found = _covered(spans, width, report)
    named = tuple(found)
    problem = None
    if not found:
        here = {core for own in cores.numberings(width, report)[0].values() for core in own}
        stray = next((end for span in spans for end in (span[0], span[-1]) if end not in here), None)
        problem = "some of its cores are not here" if stray is None else f"there is no core {stray} here"
    elif gap := next((after for before, after in pairwise(spans) if after.start != before.stop), None):
        problem = f"the cores must ascend without a gap, and {gap.start} does not follow on"
    if problem:
        message = f"The Neuron runtime cannot start with {RANGE}={value!r}: {problem}."
        return Visibility(named, (), findings=(Finding("mask.hides-all", "warning", message, MASK_FIX),))
    findings = []
    total = sum(map(len, spans))
    if (mask.get(COUNT) or "0").strip() not in ("0", str(total)):
        message = f"{COUNT}={mask[COUNT]!r} is overridden by {RANGE}={value!r}."
        findings.append(Finding("mask.contradiction", "warning", message, f"Unset {COUNT}."))
    hints = {id_: f"with {len(own)} of its {width} cores" for id_, own in found.items() if len(own) < width}
    return Visibility(named, named, hints=hints, findings=tuple(findings))


def _covered(spans: list[range], width: int, report: DriverReport) -> dict[str, list[int]]:
    """A range that fits only one of two numberings is read in that one. Empty if it fits none."""
    fits = [found for n in cores.numberings(width, report) if (found := cores.covered(spans, n))]
    if any(found != fits[0] for found in fits):
        fix = f"Unset {RANGE}, and give the container only the devices that it should use."
        raise CoreError(f"{RANGE} may count from the host's first device or from this container's", fix)
    return fits[0] if fits else {}


def torch_names(visible: Sequence[str], mask: Mask, report: DriverReport) -> dict[str, str]:
    """Each device's first core. XLA counts the cores that it is given from 0."""
    try:
        width = cores.per_device(mask, report)
    except CoreError:
        log.swallowed()
        return dict.fromkeys(visible[:1], "xla:0")
    found: dict[str, list[int]] = {}
    with log.suppress(CoreError):
        found = _covered(cores.parse(mask.get(RANGE) or ""), width, report)
    widths = [len(found[id_]) if list(found) == list(visible) else width for id_ in visible]
    return {id_: f"xla:{first}" for id_, first in zip(visible, accumulate(widths, initial=0), strict=False)}
