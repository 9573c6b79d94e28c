"""The grammar of ONEAPI_DEVICE_SELECTOR, as the SYCL runtime reads it. Pure."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

_BACKENDS = ("*", "level_zero", "opencl", "cuda", "hip", "native_cpu", "offload", "host")
_KINDS = ("cpu", "gpu")
# The runtime reads numbers with stoi, which takes what it can: 0-1 and 0x are both 0.
_NUMBER = re.compile(r"\s*([+-]?)0*([0-9]+)", re.ASCII)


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


def parse(value: str) -> list[SelectorEntry]:
    if not value:
        raise SelectorError("it is empty")
    targets: list[SelectorEntry] = []
    for term in filter(None, value.lower().split(";")):
        parts = term.split(":")
        if len(parts) != 2 or not all(parts):
            raise SelectorError(f"{term!r:.80} is not of the form backend:devices")
        backend = parts[0].removeprefix("!")
        negative = term.startswith("!")
        if backend not in _BACKENDS:
            raise SelectorError(f"{backend!r:.80} is no backend")
        for entry in filter(None, parts[1].split(",")):
            if targets and targets[-1].negative and not negative:
                raise SelectorError(f"{term!r:.80} comes after a term with !")
            targets.append(SelectorEntry(backend, entry, negative, _path(entry)))
    return targets


def _path(entry: str) -> tuple[int | str, ...]:
    error = SelectorError(f"{entry!r:.80} is no device")
    levels = entry.split(".")
    if len(levels) > 3 or (levels[0] in _KINDS and levels[1:]):
        raise error
    path: list[int | str] = []
    for level in levels:
        number = _NUMBER.match(level)
        if path and level.startswith("*"):
            path.append("*")
        elif not path and level in ("*", *_KINDS):
            path.append(level)
        elif number and "*" not in path and -(2**31) <= (read := int(number[1] + number[2][:11])) < 2**31:
            path.append(read)
        else:
            raise error
    return tuple(path)


def select(targets: list[SelectorEntry], backend: str, kind: str, parts: Sequence[int]) -> SelectedDevices:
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
