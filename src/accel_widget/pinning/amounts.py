"""What `pin auto` is asked for: a count, a size and a time, as people write them."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from accel_widget import log
from accel_widget.model import Device, PinError
from accel_widget.text.reply import MistakeError
from accel_widget.wording import MIB, size

_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(rf"({_NUMBER}(?:e\+?[0-9]{{1,2}})?) *(?:([kmgt])(i?b?)|b|(%))?")
_SPAN = re.compile(rf"({_NUMBER}) *(?:(h)(?:ours?|rs?)?|(m)(?:inutes?|ins?)?|(s)(?:econds?|ecs?)?) *")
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
        None if min_free is None else _room(min_free),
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


def _room(value: object) -> FreeMemory:
    match = _SIZE.fullmatch(_text(value))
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
    if not text or _SPAN.sub("", text):
        raise SpellingError(
            f"{shown(value)} is not a time to wait. Write 90s, 10m, 2h or a number of seconds."
        )
    return sum(float(number) * (3600 if h else 60 if m else 1) for number, h, m, _ in _SPAN.findall(text))
