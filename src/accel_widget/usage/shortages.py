"""Notices that RAM, a device or /dev/shm is nearly full, or that steady growth will soon fill it.

Loading a model looks just like a leak until it levels off. So growth counts only once most of the memory is
in use, and the less room is left, the sooner.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from accel_widget.probe.samples import Sample
from accel_widget.text.host import the_kernel
from accel_widget.usage.figures import HOST, SHARED_MEMORY, Shortage
from accel_widget.wording import in_words, size

_NEARLY_FULL = 0.95
# The seconds for which growth must have been steady, each with the share that must be in use by then.
_SPANS = ((300.0, 0.75), (60.0, 0.75), (20.0, 0.8), (8.0, 0.85))
_LEAST_IN_USE = min(share for _, share in _SPANS)
_SOON = 600.0
# Growth is steady if each of so many parts of a span has added at least this share of the mean.
_PARTS, _LEAST_STEP = 4, 0.3
# Seconds. A step of training fills and empties a device, and the warning must not flicker with it.
_LASTS = 5.0
_LEAST_SPACING = 0.5
_MOST_LEVELS = round(_SPANS[0][0] / _LEAST_SPACING) + 2


class Level(NamedTuple):
    time: float
    # The bytes that are not to be had, and this notebook's part of them.
    used: float
    own: float


class Rate(NamedTuple):
    """How fast the two figures of a Level rise, in bytes a second."""

    used: float
    own: float


def steady_growth(levels: Sequence[Level], span: float) -> Rate | None:
    """Over the last `span` seconds. None if it was not steady, or is not known so long."""
    last = levels[-1]
    start = last.time - span
    if levels[0].time > start:
        return None
    recent = [level for level in levels if start <= level.time < last.time]
    parts = itertools.groupby(recent, lambda level: (level.time - start) * _PARTS // span)
    # The lowest of each part, since a leak often hides under memory that comes and goes.
    floors = [*(min(part, key=lambda level: level.used) for _, part in parts), last]
    rise = last.used - floors[0].used
    steps = [later.used - earlier.used for earlier, later in itertools.pairwise(floors)]
    if len(steps) < _PARTS or rise <= 0 or min(steps) < _LEAST_STEP * rise / _PARTS:
        return None
    first, final = floors[0], floors[-2]
    seconds = final.time - first.time
    return Rate((final.used - first.used) / seconds, (final.own - first.own) / seconds)


class Running(NamedTuple):
    cell: int | None
    # Growth counts from then on: the cell's start, or the last time that it was seen to load a model.
    since: float


class Shortages:
    def __init__(self) -> None:
        # What a cell has loaded is no growth after its end either.
        self._cell_ran_at = -math.inf
        # All by device id.
        self._levels: defaultdict[str, deque[Level]] = defaultdict(lambda: deque(maxlen=_MOST_LEVELS))
        self._ours_to_use: dict[str, int] = {}
        self._found: dict[str, tuple[Shortage, float]] = {}
        # The room that was left when a cell was last told that it is nearly full.
        self._told_at: dict[str, float] = {}

    def current(self, now: float) -> tuple[Shortage, ...]:
        return tuple(shortage for shortage, found_at in self._found.values() if now - found_at <= _LASTS)

    def add(self, sample: Sample, running: Running | None, *, follows: bool) -> list[str]:
        """Returns the devices whose shortage is news to the cell. `follows` is false after a gap."""
        if sample.device != HOST and not sample.own:
            return []
        if running:
            self._cell_ran_at = sample.ended
        since = running.since if running else self._cell_ran_at
        news = []
        for device, total, room, own in self._rooms(sample):
            if not total or room is None:
                continue
            levels = self._levels[device]
            if not follows:
                levels.clear()
            level = Level(sample.ended, total - room, own)
            if level.used < _LEAST_IN_USE * total:
                self._told_at.pop(device, None)
            elif shortage := _shortage(
                device, total, [*(old for old in levels if old.time >= since), level], running
            ):
                self._found[device] = shortage, level.time
                if running and self._is_news(shortage, room):
                    news.append(device)
            if not levels or level.time - levels[-1].time >= _LEAST_SPACING:
                levels.append(level)
        return news

    def _rooms(self, sample: Sample) -> list[tuple[str, int | None, int | None, int]]:
        """Each memory that a sample tells of: its name, its size, the room that is left, and our part."""
        own = sample.own or 0
        if sample.device == HOST:
            return [
                (HOST, sample.total, sample.free, own),
                (SHARED_MEMORY, sample.shm_total, sample.shm_free, 0),
            ]
        if sample.needed is None or sample.free is None:
            return []
        # A framework's cache is room, and so is the pool that JAX or TensorFlow has taken whole.
        ours_to_use = sample.free + own
        if sample.is_steady:
            self._ours_to_use[sample.device] = ours_to_use
        else:  # The pool moved during the reading, so those two may not add up.
            ours_to_use = max(ours_to_use, self._ours_to_use.get(sample.device, 0))
        needed = min(sample.needed, own)
        return [(sample.device, sample.total, ours_to_use - needed, needed)]

    def _is_news(self, shortage: Shortage, room: int) -> bool:
        """Memory that stays nearly full is not news in every further cell."""
        if shortage.growth is None and room >= self._told_at.get(shortage.device, math.inf) / 2:
            return False
        self._told_at[shortage.device] = room
        return True


def _shortage(device: str, total: int, levels: list[Level], running: Running | None) -> Shortage | None:
    used = levels[-1].used
    room = total - used
    growths = (steady_growth(levels, span) for span, share in _SPANS if used >= share * total)
    if growth := next((growth for growth in growths if growth and room <= _SOON * growth.used), None):
        return filling(device, room, growth, running)
    if used >= _NEARLY_FULL * total:
        return nearly_full(device, room, total)
    return None


def filling(device: str, room: float, growth: Rate, running: Running | None) -> Shortage:
    seconds = room / growth.used
    when = f"about {in_words(seconds)}" if seconds >= 60 else "less than a minute"
    cause = f"{_who_adds(device, growth, running)} {size(round(growth.used * 60))} a minute"
    headline = f"{_name(device)} will be full in {when}"
    return Shortage(device, headline, f", and {_danger(device)}. {cause}.", growth.used, seconds)


def nearly_full(device: str, room: float, total: int) -> Shortage:
    left = f"{size(round(room))} of {size(total)} is left"
    return Shortage(device, f"{_name(device)} is nearly full", f", and {_danger(device)}. {left}.")


def _name(device: str) -> str:
    return "RAM" if device == HOST else device


def _danger(device: str) -> str:
    if device == HOST:
        return f"{the_kernel()} may be killed"
    if device == SHARED_MEMORY:
        return "a DataLoader's workers may fail"
    return "an allocation may fail"


def _who_adds(device: str, growth: Rate, running: Running | None) -> str:
    if device == SHARED_MEMORY:
        return "It grows by"
    if growth.own < growth.used / 2:
        return "Something other than this notebook's processes adds"
    if running is None:
        return "This notebook adds"
    return "This cell adds" if running.cell is None else f"Cell [{running.cell}] adds"
