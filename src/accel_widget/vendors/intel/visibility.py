"""What the two variables leave: the driver applies the mask, and SYCL's selector counts what remains."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accel_widget import log
from accel_widget.model import Finding
from accel_widget.text.advice import Advice, Message, set_variable, terminal, unset_variable
from accel_widget.text.outside import quoted
from accel_widget.vendors.intel import MASK, SELECTOR, layout
from accel_widget.vendors.intel.layout import Unit
from accel_widget.vendors.pinning import Mask, mask_fix
from accel_widget.vendors.readings import DriverReport

_BACKEND = "level_zero"
# What Ray and Slurm write for a job without GPUs. SYCL rejects both, and so finds no device.
_NO_DEVICES = ("", "NoDevFiles")
# The driver reads numbers with stoul in base 0: 0x10 is 16, 010 is 8, and 0-3 is 0.
_NUMBER = re.compile(r"\s*([+-]?)(?:0x0*([0-9a-f]+)|(0[0-7]*)|([0-9]+))", re.ASCII | re.IGNORECASE)

_BACKENDS = ("*", "level_zero", "opencl", "cuda", "hip", "native_cpu", "offload", "host")
_KINDS = ("cpu", "gpu")
# The runtime reads numbers with stoi, which takes what it can: 0-1 and 0x are both 0.
_SELECTOR_NUMBER = re.compile(r"\s*([+-]?)0*([0-9]+)", re.ASCII)


class AffinityError(ValueError):
    """The driver throws on this entry, which is the message."""


@dataclass(frozen=True)
class Affinity:
    # What the mask leaves, in the runtime's order, which is not the mask's.
    units: tuple[Unit, ...]
    ignored: tuple[str, ...] = ()
    # Entries that count only up to their first number, as 0-3 does.
    cut_short: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exposure:
    """The devices that the variables ask for. None: it cannot be told."""

    units: tuple[Unit, ...] | None
    findings: tuple[Finding, ...] = ()
    # True where SYCL finds no device, whatever was asked for.
    fails: bool = False


def exposure(mask: Mask, report: DriverReport) -> Exposure:
    shape = layout.under(mask, report)
    everything = layout.units(report, shape)
    try:
        left = _apply_mask(mask.get(MASK), everything, shape.flat)
        found = _selected(mask, left, report)
    except AffinityError as error:
        log.swallowed()
        problem = f"has the entry {quoted(str(error), 80)}, on which the driver aborts"
        unclear = _finding("invalid", mask, MASK, problem)
    else:
        doubt = layout.doubt(report, shape)
        if doubt is None or found.units in (None, everything) or _is_past_all(mask, left):
            return found
        message = f"Which GPUs {_shown(mask, MASK, SELECTOR)} means cannot be told, because {doubt}."
        unclear = Finding(
            "mask.ambiguous", "warning", message, Advice("Compare in a terminal:", terminal("sycl-ls"))
        )
    # A selector that hides every GPU by itself needs no numbers.
    alone = _selected({**mask, MASK: None}, Affinity(everything), report)
    return alone if alone.fails or not alone.units else Exposure(None, (unclear,))


def _is_past_all(mask: Mask, left: Affinity) -> bool:
    """Numbers that no device has hide them all, in whatever order they come. A tile's number may not."""
    return not left.units and "." not in (mask.get(MASK) or "")


def _selected(mask: Mask, left: Affinity, report: DriverReport) -> Exposure:
    value = mask.get(SELECTOR)
    findings = tuple(_mask_findings(mask, left, report))
    if value is None:
        return Exposure(left.units, findings)
    hides_all = _finding("hides-all", mask, SELECTOR, "hides every Intel GPU")
    if value in _NO_DEVICES:
        return Exposure((), (*findings, hides_all))
    try:
        targets = parse_selector(value)
    except SelectorError as error:
        log.swallowed()
        problem = f"makes SYCL find no device, because {error}"
        fix: Message = Advice("Unset it, or correct it:", set_variable(SELECTOR, _meant(value)))
        return Exposure(None, (*findings, _finding("invalid", mask, SELECTOR, problem, fix)), fails=True)
    # A single tile has no sub-devices.
    parts = [len(unit.tiles) if unit.tiles[1:] else 0 for unit in left.units]
    selection = apply_selector(targets, _BACKEND, "gpu", parts)
    units = tuple(
        left.units[at] if part is None else Unit(left.units[at].card, (left.units[at].tiles[part],))
        for at, part in selection.devices
    )
    if spoiler := selection.spoiled_by:
        problem = f"hides every Intel GPU from recent versions of SYCL, because of {quoted(spoiler.text, 80)}"
        fix = f"List the devices to keep, with no ! and no spaces, as in {_BACKEND}:0,2."
        return Exposure(units, (*findings, _finding("invalid", mask, SELECTOR, problem, fix)), fails=True)
    if left.units:
        stray = _stray(mask, targets, len(left.units), bool(units))
        if stray:
            findings += (stray,)
        elif not units:
            findings += (hides_all,)
    return Exposure(units, findings)


def _mask_findings(mask: Mask, left: Affinity, report: DriverReport) -> Iterator[Finding]:
    if left.ignored and not left.units and report.readings:
        yield _finding("hides-all", mask, MASK, "hides every Intel GPU")
    elif left.ignored:
        entry = left.ignored[0]
        flat = "." in entry and layout.under(mask, report).flat
        why = "each tile has a plain number here" if flat else "there is no such device"
        yield _finding("invalid", mask, MASK, f"has the entry {quoted(entry, 80)}, which is ignored: {why}")
    elif left.cut_short:
        problem = f"has the entry {quoted(left.cut_short[0], 80)}, of which only the first number counts"
        yield _finding("invalid", mask, MASK, problem)


def _stray(mask: Mask, targets: Sequence[SelectorEntry], count: int, leaves_some: bool) -> Finding | None:
    """For an entry that asks Level Zero for a device that it does not have."""
    for target in targets:
        position = target.path[0]
        if target.backend != _BACKEND or target.negative or isinstance(position, str):
            continue
        if not 0 <= position < count and mask.get(MASK):
            return Finding(
                "mask.contradiction",
                "warning",
                f"{_shown(mask, SELECTOR)} names device {position}, but it counts from 0 among the {count} "
                f"that {_shown(mask, MASK)} leaves.",
                # Not another selector: from torch 2.16, any of them makes torch.xpu.utilization() raise.
                Advice("Unset it, since the mask alone is enough:", unset_variable(SELECTOR)),
            )
        if not 0 <= position < count and leaves_some:
            return _finding("invalid", mask, SELECTOR, f"names device {position}, which is not here")
        if leaves_some and re.match(r"[0-9]+-[0-9]", target.text):
            problem = f"has the entry {quoted(target.text, 80)}, of which only the first number counts"
            return _finding("invalid", mask, SELECTOR, problem)
    return None


def _meant(value: str) -> str:
    """A valid selector for the usual mistakes: a label copied from sycl-ls, or a list without a backend."""
    numbers = re.findall(r"(?<![\w.])[0-9]{1,3}(?![\w.])", value) if "opencl" not in value.lower() else []
    return f"{_BACKEND}:{','.join(list(dict.fromkeys(numbers))[:16]) or 'gpu'}"


def _shown(mask: Mask, *names: str) -> str:
    return " with ".join(f"{name}={quoted(mask[name], 200)}" for name in names if mask.get(name) is not None)


def _finding(kind: str, mask: Mask, name: str, problem: str, fix: Message | None = None) -> Finding:
    # How many numbers there are depends on the hierarchy, and without the variable all are shown.
    fix = fix or mask_fix(name, None)
    return Finding(f"mask.{kind}", "warning", f"{_shown(mask, name)} {problem}.", fix)


def _apply_mask(value: str | None, counted: Sequence[Unit], flat: bool) -> Affinity:
    """ZE_AFFINITY_MASK, as intel/compute-runtime reads it."""
    if value in (None, "", "default"):
        return Affinity(tuple(counted))
    kept: set[tuple[int, int]] = set()
    ignored, cut_short = [], []
    for entry in (value or "").removesuffix(",").split(","):
        levels = entry.removesuffix(".").split(".")
        if len(levels) > 3:
            raise AffinityError(entry)
        position = _number(levels[0], entry)
        tiles = counted[position].tiles if position < len(counted) else ()
        if levels[1:] and tiles:
            tile = None if flat or levels[2:] else _number(levels[1], entry)
            tiles = tuple(other for other in tiles if other == tile)
        kept.update((position, tile) for tile in tiles)
        if not tiles:
            ignored.append(entry)
        elif not all(_NUMBER.fullmatch(level.rstrip()) for level in levels):
            cut_short.append(entry)
    left = (Unit(u.card, tuple(t for t in u.tiles if (at, t) in kept)) for at, u in enumerate(counted))
    return Affinity(tuple(unit for unit in left if unit.tiles), tuple(ignored), tuple(cut_short))


def _number(text: str, entry: str) -> int:
    match = _NUMBER.match(text)
    if match is None:
        raise AffinityError(entry)
    digits, base = next((d, b) for d, b in zip(match.groups()[1:], (16, 8, 10), strict=True) if d)
    number = int(digits.lstrip("0")[:24] or "0", base)
    if number >= 2**64:
        raise AffinityError(entry)
    return (-number if match[1] == "-" else number) % 2**32


class SelectorError(ValueError):
    """SYCL rejects the whole value. The message is a clause that names the part at fault."""


@dataclass(frozen=True)
class SelectorEntry:
    """One entry of one term."""

    backend: str
    text: str
    negative: bool
    # A number, "*" or a kind; then a number or "*" for each level of sub-devices.
    path: tuple[int | str, ...]

    def has(self, backend: str) -> bool:
        return self.backend in ("*", backend)


@dataclass(frozen=True)
class SelectedDevices:
    # Each device's position and, if it is a sub-device, its number. In the runtime's order.
    devices: tuple[tuple[int, int | None], ...]
    # An entry because of which SYCL 2026.2 loads no driver for the backend, against its own manual.
    spoiled_by: SelectorEntry | None


def parse_selector(value: str) -> list[SelectorEntry]:
    """By the grammar of ONEAPI_DEVICE_SELECTOR, as the SYCL runtime reads it."""
    if not value:
        raise SelectorError("it is empty")
    targets: list[SelectorEntry] = []
    for term in filter(None, value.lower().split(";")):
        parts = term.split(":")
        if len(parts) != 2 or not all(parts):
            raise SelectorError(f"{quoted(term, 80)} is not of the form backend:devices")
        backend = parts[0].removeprefix("!")
        negative = term.startswith("!")
        if backend not in _BACKENDS:
            raise SelectorError(f"{quoted(backend, 80)} is no backend")
        for entry in filter(None, parts[1].split(",")):
            if targets and targets[-1].negative and not negative:
                raise SelectorError(f"{quoted(term, 80)} comes after a term with !")
            targets.append(SelectorEntry(backend, entry, negative, _path(entry)))
    return targets


def _path(entry: str) -> tuple[int | str, ...]:
    error = SelectorError(f"{quoted(entry, 80)} is no device")
    levels = entry.split(".")
    if len(levels) > 3 or (levels[0] in _KINDS and levels[1:]):
        raise error
    path: list[int | str] = []
    for level in levels:
        number = _SELECTOR_NUMBER.match(level)
        if path and level.startswith("*"):
            path.append("*")
        elif not path and level in ("*", *_KINDS):
            path.append(level)
        elif number and "*" not in path and -(2**31) <= (read := int(number[1] + number[2][:11])) < 2**31:
            path.append(read)
        else:
            raise error
    return tuple(path)


def apply_selector(
    targets: list[SelectorEntry], backend: str, kind: str, parts: Sequence[int]
) -> SelectedDevices:
    """Filter a backend's devices, which are all of one kind. `parts` counts each one's sub-devices."""
    if targets and all(target.negative for target in targets):
        targets = [SelectorEntry("*", "*", False, ("*",)), *targets]
    own = [target for target in targets if target.has(backend)]
    found: list[tuple[int, int | None]] = []
    for position, count in enumerate(parts):
        matches = [target for target in own if target.path[0] in ("*", kind, position)]
        if any(target.negative for target in matches):
            continue
        for target in matches:
            if len(target.path) == 1:
                found += [] if (position, None) in found else [(position, None)]
            elif len(target.path) == 2:  # The third level is hidden unless a debugging switch is set.
                found += [(position, part) for part in range(count) if target.path[1] in ("*", part)]
    return SelectedDevices(tuple(found), _spoiler(own, kind) if found else None)


def _spoiler(own: Sequence[SelectorEntry], kind: str) -> SelectorEntry | None:
    """Before it loads a backend, the runtime skims the value for entries that may mean its devices."""
    skimmed = [target for target in own if target.text == kind or target.text[0] in "*0123456789"]
    return next((target for target in skimmed if target.negative), None) if skimmed else own[0]
