"""Step 1 of a pin: reads what was asked for, as people write it, before any machine is consulted."""

from __future__ import annotations

import math
import numbers
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple, SupportsIndex

from accel_widget import log
from accel_widget.model import Device, PinError
from accel_widget.state import Origin
from accel_widget.text.advice import Advice, accel
from accel_widget.text.reply import MistakeError
from accel_widget.wording import MIB, size

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = rf"({_NUMBER}(?:e\+?[0-9]{{1,2}})?) *(?:([kmgt])(i?b?)|b|(%))?"
_SPAN = rf"({_NUMBER}) *(?:(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?) *"
# A word that belongs to the value before it, as in 20 GiB and 1h 30m.
_TIME_UNIT = r"(?:[smh]|sec\w*|min\w*|hours?|hrs?)"
REST_OF_A_VALUE = rf"(?i:[kmgt]i?b?|b|%|(?:\d+\s*)?{_TIME_UNIT})"


class SpellingError(PinError, MistakeError):
    """The argument makes no sense on any machine."""


def shown(value: object) -> str:
    try:
        return f"{value!r:.80}"
    except ValueError:
        log.swallowed()
        return "That number"  # Too long for Python to print.


class FreeMemory(NamedTuple):
    """Free memory to ask of a device: in bytes, or as a share of its total."""

    bytes: float = 0
    share: float = 0

    def on(self, device: Device) -> float:
        return self.bytes or self.share * (device.memory.total or 0)

    def __str__(self) -> str:
        if self.share:
            return f"{self.share * 100:g}%"
        return size(round(self.bytes)) if self.bytes >= MIB else f"{self.bytes:.0f} bytes"


@dataclass(frozen=True)
class AutoRequest:
    count: int = 1
    room: FreeMemory | None = None
    wait: float = 0
    or_cpu: bool = False

    def __str__(self) -> str:
        noun = "device" if self.count == 1 else "devices"
        return f"{self.count} {noun} with {self.room} free" if self.room else f"{self.count} free {noun}"


def auto_request(
    count: object = 1, min_free: object = None, wait: object = None, or_cpu: bool = False
) -> AutoRequest:
    return AutoRequest(
        _count(count),
        None if min_free is None else _parse_min_free(min_free),
        0 if wait is None else _span(wait),
        or_cpu,
    )


def missing_unit(min_free: object) -> tuple[str, ...]:
    """A warning for a plain number that is too small to have been meant as bytes."""
    text = _text(min_free)
    if not re.fullmatch(_NUMBER, text) or not 0 < float(text) < MIB:
        return ()
    unit = "GB" if float(text) < 1000 else "MB"
    return (f"{text} free means {text} bytes, which any device has. Did you mean {text}{unit}?",)


def _text(value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return f"{float(value):f}".rstrip("0").rstrip(".") if not value < 0 and value < 1e19 else ""
    return value.strip().lower() if isinstance(value, str) and len(value) < 100 else ""


def _count(value: object) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", _text(value)):
        raise SpellingError(f"{shown(value)} is not a number of devices. Give 1 or more, as in -n 2.")
    return int(_text(value))


def _parse_min_free(value: object) -> FreeMemory:
    match = re.fullmatch(_SIZE, _text(value))
    number = float(match[1]) if match else math.nan
    if match and match[4] and 0 < number <= 100:
        return FreeMemory(share=number / 100)
    if match and not match[4]:
        power = " kmgt".index(match[2] or " ")
        count = number * (1000 if match[3] == "b" else 1024) ** power
        if count == 0 or count >= 1:
            return FreeMemory(count)
    raise SpellingError(
        f"{shown(value)} is not an amount of memory. Write 20GB, 20GiB, 50% or a number of bytes."
    )


def _span(value: object) -> float:
    text = _text(value.total_seconds() if isinstance(value, timedelta) else value)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or re.sub(_SPAN, "", text):
        raise SpellingError(
            f"{shown(value)} is not a time to wait. Write 90s, 10m, 2h or a number of seconds."
        )
    seconds = 0.0
    for number, hours, minutes, _ in re.findall(_SPAN, text):
        if hours:
            seconds += float(number) * 3600
        elif minutes:
            seconds += float(number) * 60
        else:
            seconds += float(number)
    return seconds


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
        if self.is_click:
            return "click"
        return "auto" if self.auto else "code"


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
