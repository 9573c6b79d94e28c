"""Step 1 of a pin: reads what was asked for, before any machine is consulted."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, SupportsIndex

from accel_widget import log
from accel_widget.model import Device
from accel_widget.pinning.amounts import AutoRequest, SpellingError, auto_request, missing_unit, shown
from accel_widget.state import Origin
from accel_widget.text.advice import Advice, accel

Devices = str | SupportsIndex | Device | Iterable["str | SupportsIndex | Device"]

_MOST = 4096
_EXAMPLES = Advice("Only lower-case none hides them all. Name devices, as in:", accel("pin", "0,1"))


class PinRequest(NamedTuple):
    # The devices as they were named. For auto, one word: "auto", or as in "nvidia:auto".
    words: Sequence[str]
    auto: AutoRequest | None = None
    force: bool = False
    on_restart: bool = False
    is_click: bool = False
    # About the request itself.
    warnings: tuple[str, ...] = ()

    @property
    def origin(self) -> Origin:
        return "click" if self.is_click else "auto" if self.auto else "code"


def parse(devices: object, *, force: bool = False, on_restart: bool = False, **auto: Any) -> PinRequest:
    """`auto` takes the arguments of `auto_request`."""
    named, wanted = words(spell(devices)), auto_request(**auto)
    if len(named) > 1 or named[0].lower().rpartition(":")[2] != "auto":
        if wanted != AutoRequest():
            raise SpellingError(
                "A count, free memory, a wait and the CPU go only with auto, not with named devices."
            )
        return PinRequest(named, force=force, on_restart=on_restart)
    if force:
        raise SpellingError("auto stays inside the allocation. To go outside it, name the devices.")
    return PinRequest(named, wanted, on_restart=on_restart, warnings=missing_unit(auto.get("min_free")))


def spell(devices: object) -> str:
    """A Python value as it would be typed."""
    # A tensor with no dimension is one number, though its type can be iterated.
    is_one = isinstance(devices, (str, bytes)) or getattr(devices, "ndim", None) == 0
    if isinstance(devices, Iterable) and not is_one:
        items = [_spell_one(item) for item in islice(devices, _MOST)]
        return _nonempty(",".join(items), devices)
    return _spell_one(devices)


def _spell_one(device: object) -> str:
    if isinstance(device, Device):
        return device.id
    if isinstance(device, str):
        return _nonempty(device, device)
    if isinstance(device, SupportsIndex) and not isinstance(device, bool):
        try:
            return str(operator.index(device))
        except (TypeError, ValueError):
            log.swallowed()
    if type(device).__module__ == "torch" and type(device).__name__ == "device":
        return str(device)  # To be refused later, with the id to use.
    raise SpellingError(_EXAMPLES.after(f"{shown(device)} is not a device."))


def _nonempty(text: str, value: object) -> str:
    if not text.strip():
        raise SpellingError(_EXAMPLES.after(f"{shown(value)} names no device."))
    return text


def words(text: str) -> list[str]:
    """Split a list at commas and spaces, without its brackets and quotes."""
    inner = _unquoted(text.strip())
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip().removesuffix(",")
    found = [word.strip("'\"") for part in inner.split(",") for word in part.split() or [""]]
    if not any(found):
        raise SpellingError(_EXAMPLES.after(f"{shown(text)} names no device."))
    if not all(found):
        raise SpellingError(_EXAMPLES.after(f"{shown(text)} has an empty entry."))
    for word in found:
        if not re.fullmatch(r"[\w:./-]{1,128}", word, re.ASCII) or word.startswith("-"):
            raise SpellingError(_EXAMPLES.after(f"{shown(word)} is not a device."))
        if word.rpartition(":")[2].lower() == "none" and not word.endswith("none"):
            raise SpellingError(_EXAMPLES.after(f"{word} is not a device."))
    return found


def _unquoted(text: str) -> str:
    quote = text[:1]
    quoted = quote in ("'", '"') and text.count(quote) == 2 and text.endswith(quote)
    return text[1:-1].strip() if quoted else text
