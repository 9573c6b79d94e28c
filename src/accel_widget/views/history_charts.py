"""What the timelines of `%accel history` show: which devices, on what axis, with which cells and peak."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accel_widget.usage.figures import HOST, Usage
from accel_widget.usage.record import Highlights, UsageRecord
from accel_widget.usage.timeline import Point
from accel_widget.wording import size

_MOST_CHARTS = 8
# Of the recorded time, what one gap and all gaps may add to the axis.
_WIDEST_GAP, _ALL_GAPS = 0.05, 0.25
_SHORTEST_GAP = 0.05


class Axis:
    """Places a time between 0 and 1. Gaps are cut short, or a night's pause would leave room for nothing."""

    def __init__(self, points: Iterable[Point]) -> None:
        stretches: list[list[float]] = []
        for start, end in sorted((min(point.start, point.time), point.time) for point in points):
            if stretches and start <= stretches[-1][1] + _SHORTEST_GAP:
                stretches[-1][1] = max(stretches[-1][1], end)
            else:
                stretches.append([start, end])
        self._times = [time for stretch in stretches for time in stretch]
        self.start, self.end = self._times[0], self._times[-1]
        recorded = max(sum(end - start for start, end in stretches), 1.0)
        widest = recorded * min(_WIDEST_GAP, _ALL_GAPS / max(len(stretches) - 1, 1))
        steps = [later - earlier for earlier, later in itertools.pairwise(self._times)]
        widths = [min(step, widest) if number % 2 else step for number, step in enumerate(steps)]
        self._places = list(itertools.accumulate(widths, initial=0.0))
        # Each gap that was cut short, from when until when.
        self.cuts = [
            (self._times[n], self._times[n + 1]) for n in range(1, len(steps), 2) if steps[n] > widest
        ]

    def place(self, time: float) -> float:
        after = bisect.bisect_right(self._times, time)
        if after in (0, len(self._times)):
            return 1.0 if after else 0.0
        share = (time - self._times[after - 1]) / (self._times[after] - self._times[after - 1])
        before = self._places[after - 1]
        return (before + share * (self._places[after] - before)) / self._places[-1]


class Column(NamedTuple):
    """The highest memory in a slice of the axis, and the mean load."""

    used: int | None
    own: int | None
    load: float | None
    needed: float | None


class Peak(NamedTuple):
    time: float
    size: int
    text: str


class Chart(NamedTuple):
    device: str
    total: int | None
    # The memory at the upper edge.
    top: int
    axis: Axis
    points: list[Point]
    cells: list[Usage]
    peak: Peak | None
    is_one_of_many: bool

    def columns(self, count: int) -> list[Column]:
        slices: list[list[Point]] = [[] for _ in range(count)]
        for point in self.points:
            first = min(int(self.axis.place(point.start) * count), count - 1)
            for number in range(first, max(math.ceil(self.axis.place(point.time) * count), first + 1)):
                slices[min(number, count - 1)].append(point)
        return list(map(_column, slices))

    def span(self, cell: Usage) -> tuple[float, float]:
        return self.axis.place(cell.started), self.axis.place(cell.started + cell.seconds)


def _column(points: Sequence[Point]) -> Column:
    loads = [(p.utilization, max(p.time - p.start, 1e-3)) for p in points if p.utilization is not None]
    return Column(
        max((point.used for point in points if point.used is not None), default=None),
        max((point.own for point in points if point.own is not None), default=None),
        sum(load * seconds for load, seconds in loads) / sum(s for _, s in loads) if loads else None,
        max((point.needed for point in points if point.needed is not None), default=None),
    )


def charts_of(record: UsageRecord) -> tuple[list[Chart], int]:
    """Of the devices that this notebook used, or else of the host; and how many are left out."""
    with record.lock:
        cells, highlights = list(record.cells), dict(record.highlights)
        held = {row.device for cell in cells for row in cell.devices}
        held |= {device for device, known in highlights.items() if known.peak}
        recorded = {device: timeline for device, timeline in record.timelines.items() if len(timeline)}
        used = [device for device in recorded if device in held - {HOST}] or list({HOST} & set(recorded))
        highest = sorted(used, key=lambda device: -highlights.get(device, Highlights()).peak)[:_MOST_CHARTS]
        points = {device: recorded[device].points() for device in used if device in highest}
    if not points:
        return [], 0
    if HOST in points and any(point.own for point in points[HOST]):
        # Beside the rest of the machine, a notebook's RAM would be a flat line.
        points[HOST] = [point._replace(used=None) for point in points[HOST]]
    axis = Axis(itertools.chain.from_iterable(points.values()))
    mattered = [cell for cell in cells if cell.matters]
    charts = []
    for device, own in points.items():
        total, peak = recorded[device].total, _peak(own, highlights.get(device, Highlights()))
        charts.append(
            Chart(device, total, _top(own, total, peak), axis, own, mattered, peak, len(points) > 2)
        )
    return charts, len(used) - len(points)


def _peak(points: Sequence[Point], known: Highlights) -> Peak | None:
    if known.peak:
        text = f"your peak {'' if known.peak_exact else 'at least '}{size(known.peak)}"
        return Peak(known.peak_time, known.peak, text)
    point = max(points, key=lambda point: point.used or 0)
    return (
        Peak(point.time, point.used, f"peak of all processes at least {size(point.used)}")
        if point.used
        else None
    )


def _top(points: Sequence[Point], total: int | None, peak: Peak | None) -> int:
    """All of the memory, unless so little was used that the curve would not show."""
    highest = max(peak.size if peak else 0, *(max(point.used or 0, point.own or 0) for point in points))
    if total and (highest > total / 5 or not highest):
        return max(total, highest)
    return 1 << max(round(highest * 1.15), 2**20).bit_length()
