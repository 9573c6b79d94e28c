"""The timelines under `%accel history`, as pictures and in text."""

from __future__ import annotations

import base64
import bisect
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from accel_widget.text.html import BLUE, GREY
from accel_widget.usage.figures import HOST, Usage
from accel_widget.usage.record import Highlights, Point, UsageRecord, mean
from accel_widget.views.history_table import cell_number, shortened
from accel_widget.wording import age, size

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
    is_flat: bool

    @property
    def title(self) -> str:
        return "RAM" if self.device == HOST else self.device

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
    return Column(
        max((point.used for point in points if point.used is not None), default=None),
        max((point.own for point in points if point.own is not None), default=None),
        mean((point.utilization, point.time - point.start) for point in points),
        max((point.needed for point in points if point.needed is not None), default=None),
    )


def charts_of(record: UsageRecord) -> tuple[list[Chart], int]:
    """Of the devices that this notebook used, and last of the RAM; and how many devices are left out."""
    with record.lock:
        cells = list(record.cells)
        highlights = dict(record.highlights)
        held = {row.device for cell in cells for row in cell.devices}
        held |= {device for device, known in highlights.items() if known.peak}
        recorded = {device: timeline for device, timeline in record.timelines.items() if len(timeline)}
        used = [device for device in recorded if device in held - {HOST}]
        highest = sorted(used, key=lambda device: -highlights.get(device, Highlights()).peak)[:_MOST_CHARTS]
        points = {device: recorded[device].points() for device in used if device in highest}
        ram = recorded[HOST].points() if HOST in recorded else []
    if not points and not ram:
        return [], 0
    axis = Axis(itertools.chain(ram, *points.values()))
    mattered = [cell for cell in cells if cell.matters]
    charts = []
    for device, own in points.items():
        total = recorded[device].total
        peak = _peak(own, highlights.get(device, Highlights()))
        top = _top(own, total, peak)
        charts.append(Chart(device, total, top, axis, own, mattered, peak, is_flat=len(points) > 2))
    if ram:
        total = recorded[HOST].total
        peak = _peak(ram, highlights.get(HOST, Highlights()))
        ram, top = _ram_to_scale(ram, total, peak, is_alone=not points)
        charts.append(Chart(HOST, total, top, axis, ram, mattered, peak, is_flat=bool(points)))
    return charts, len(used) - len(points)


def _ram_to_scale(
    points: Sequence[Point], total: int | None, peak: Peak | None, *, is_alone: bool
) -> tuple[list[Point], int]:
    """The points to draw, and the memory at the upper edge."""
    is_roomy = not total or all((point.used or 0) < total / 2 for point in points)
    if is_alone and is_roomy and any(point.own for point in points):
        # Beside the rest of a large machine, the only curve of this notebook would be a flat line.
        own = [point._replace(used=None) for point in points]
        return own, _top(own, total, peak)
    return list(map(_within_used, points)), total or _top(points, total, peak)


def _within_used(point: Point) -> Point:
    """A resident size counts mapped files, which the RAM in use leaves out as cache."""
    if point.used is None or point.own is None or point.own <= point.used:
        return point
    return point._replace(own=point.used, needed=point.used)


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


# In pixels. The plot lies between _LEFT and _RIGHT, below a line for the cells' names.
_WIDTH, _LEFT, _RIGHT, _TOP, _LOAD_HEIGHT, _STEP = 760, 64, 756, 18, 24, 2
_LETTER = 6.4
_LIGHT_BLUE = "#92b6f0"
_TEXT_COLUMNS, _BARS = 60, "▁▂▃▄▅▆▇█"


def chart_as_html(chart: Chart) -> str:
    """An untrusted notebook loses an <svg> and an image/svg+xml output, but keeps an <img>.

    A picture cannot see the page's theme, so it is transparent and in mid tones.
    """
    columns = chart.columns((_RIGHT - _LEFT) // _STEP)
    keys = [(BLUE, "this notebook")] if any(column.own is not None for column in columns) else []
    keys += [(_LIGHT_BLUE, "with its cache")] if _has_cache(chart, columns) else []
    keys += [(GREY, "all processes")] if any(column.used is not None for column in columns) else []
    legend = "".join(f' &nbsp; <span style="color:{colour}">■</span> {name}' for colour, name in keys)
    data = base64.b64encode(_svg(chart, columns).encode()).decode()
    described = escape(f"Timeline of {chart.title}{f': {chart.peak.text}' if chart.peak else ''}")
    return (
        f'<div style="margin-top:12px"><b>{escape(chart.title)}</b> '
        f"<small>{_capacity(chart)}{legend}</small></div>"
        f'<img alt="{described}" width="{_WIDTH}" style="max-width:100%;margin:0" '
        f'src="data:image/svg+xml;base64,{data}">'
    )


def _has_cache(chart: Chart, columns: Sequence[Column]) -> bool:
    return any((column.own or 0) - (column.needed or 0) > chart.top / 100 for column in columns)


def _capacity(chart: Chart) -> str:
    return size(chart.total) if chart.total else ""


def _load_name(chart: Chart) -> str:
    return "CPU" if chart.device == HOST else "load"


def _clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def _x(place: float) -> float:
    return round(_LEFT + place * (_RIGHT - _LEFT), 1)


def _text(x: float, y: float, text: str, anchor: str = "start", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{more}>{escape(text)}</text>'


def _svg(chart: Chart, columns: Sequence[Column]) -> str:
    floor = _TOP + (56 if chart.is_flat else 110)
    bottom = floor + 10 + _LOAD_HEIGHT

    def level(count: float) -> float:
        return round(floor - (floor - _TOP) * count / chart.top, 1)

    used = [None if column.used is None else level(column.used) for column in columns]
    own = [None if column.own is None else level(column.own) for column in columns]
    needed = [None if column.needed is None else level(column.needed) for column in columns]
    load = [
        None if c.load is None else round(bottom - _LOAD_HEIGHT * min(c.load, 100) / 100, 1) for c in columns
    ]
    rules = "".join(f"M{_LEFT} {y}.5H{_RIGHT}" for y in (_TOP, floor, bottom))
    parts = [
        *_bands(chart, bottom),
        f'<path d="{rules}" stroke="{GREY}" stroke-opacity=".35"/>',
        *_area(used, floor, GREY, 0.22, 1),
        *(_area(own, floor, _LIGHT_BLUE, 0.25, 1) if _has_cache(chart, columns) else ()),
        *_area(needed, floor, BLUE, 0.35, 1.5),
        *_area(load, bottom, GREY, 0.15, 1),
        _text(_LEFT - 6, bottom - 8, _load_name(chart), "end"),
        *_times(chart, bottom),
    ]
    if all(y is None for y in (*used, *own)):
        parts.append(_text(_x(0.5), (_TOP + floor) / 2 + 4, "memory unknown", "middle"))
    else:
        parts += [_text(_LEFT - 6, _TOP + 4, size(chart.top), "end"), _text(_LEFT - 6, floor + 3, "0", "end")]
    if all(y is None for y in load):
        parts.append(_text(_x(0.5), bottom - 8, "unknown", "middle"))
    if chart.peak:
        x = _x(chart.axis.place(chart.peak.time))
        y = level(min(chart.peak.size, chart.top))
        parts += _peak_mark(chart.peak.text, x, y, [*enumerate(used), *enumerate(own), *enumerate(needed)])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 18}" width="{_WIDTH}" '
        f'height="{bottom + 18}" font-family="system-ui,sans-serif" font-size="11" fill="{GREY}">'
        f"{''.join(parts)}</svg>"
    )


def _peak_mark(text: str, x: float, y: float, levels: Sequence[tuple[int, float | None]]) -> list[str]:
    """A dot, and its words at the nearest height where no curve crosses them."""
    length = len(text) * (_LETTER + 0.5)
    left, anchor = (x + 7, "start") if x + 7 + length < _RIGHT else (x - 7 - length, "end")
    curves = {at for n, at in levels if at is not None and left <= _LEFT + n * _STEP <= left + length}
    heights = [y + shift for shift in (-5, -9, -13, 15, 19, 23) if y + shift > _TOP + 9]
    clear = (line for line in heights if not any(line - 10 < at < line + 3 for at in curves))
    start = left if anchor == "start" else left + length
    return [
        f'<circle cx="{x}" cy="{y}" r="3.5" fill="{BLUE}"/>',
        _text(start, next(clear, heights[0]), text, anchor, f' fill="{BLUE}" font-weight="bold"'),
    ]


def _area(levels: Sequence[float | None], floor: int, colour: str, opacity: float, line: float) -> list[str]:
    """In steps, with a hole wherever nothing is known."""
    outline, filled, x = "", "", _LEFT
    for is_known, run in itertools.groupby(levels, lambda y: y is not None):
        start, steps = x, []
        for y, same in itertools.groupby(run):
            x += _STEP * len(list(same))
            steps.append(f"{y}H{x}")
        if is_known:
            curve = f"M{start} {'V'.join(steps)}"
            outline, filled = outline + curve, f"{filled}{curve}V{floor}H{start}Z"
    return [
        f'<path d="{filled}" fill="{colour}" fill-opacity="{opacity}"/>',
        f'<path d="{outline}" fill="none" stroke="{colour}" stroke-width="{line}" stroke-linejoin="round"/>',
    ]


def _bands(chart: Chart, bottom: int) -> Iterator[str]:
    shapes: list[str] = []
    reached = 0.0
    for start, end in sorted(map(chart.span, chart.cells)):
        # A pixel's space tells two cells apart, and bounds their number.
        left, right = max(_x(start), reached + 1), _x(end)
        if right - left >= 1:
            shapes.append(f"M{left:.1f} {_TOP}H{right}V{bottom}H{left:.1f}Z")
            reached = right
    yield f'<path d="{"".join(shapes[::2])}" fill-opacity=".15"/>'
    yield f'<path d="{"".join(shapes[1::2])}" fill-opacity=".07"/>'
    for at, name in _names(chart, int((_RIGHT - _LEFT) / _LETTER)):
        yield _text(_x(at), _TOP - 5, name)


def _names(chart: Chart, letters: int) -> list[tuple[float, str]]:
    """The cells' names that fit a line of so many letters, each with its place. Long cells come first."""
    taken = [False] * letters
    named: list[tuple[int, Usage]] = []
    for cell in sorted(chart.cells, key=lambda cell: -cell.seconds):
        start, end = chart.span(cell)
        first = round(start * letters)
        length = len(cell_number(cell)) + 1
        last = max(first + length, round(end * letters))
        if start < end and first + length - 1 <= letters and not any(taken[first : first + length]):
            taken[first:last] = [True] * len(taken[first:last])
            named.append((first, cell))
    named.sort(key=lambda pair: pair[0])
    names = []
    for (first, cell), limit in zip(named, [first for first, _ in named[1:]] + [letters + 1], strict=False):
        number, (start, end) = cell_number(cell), chart.span(cell)
        room = min(limit, round(end * letters) + 1) - first - len(number) - 2
        names.append((start, f"{number} {shortened(cell.source, min(room, 48))}" if room >= 6 else number))
    return names


def _times(chart: Chart, bottom: int) -> Iterator[str]:
    axis = chart.axis
    yield _text(_LEFT, bottom + 14, _clock(axis.start))
    yield _text(_RIGHT, bottom + 14, _clock(axis.end), "end")
    free_from = _LEFT + 20 * _LETTER
    for start, end in axis.cuts:
        left, right = _x(axis.place(start)), _x(axis.place(end))
        if right - left < 4:
            continue
        middle, name = (left + right) / 2, f"{age(end - start)} gap"
        yield f'<path d="M{middle:.0f}.5 {_TOP}V{bottom}" stroke="{GREY}" stroke-dasharray="2 4"/>'
        half = len(name) * _LETTER / 2
        if free_from < middle - half and middle + half < _RIGHT - 20 * _LETTER:
            free_from = middle + half
            yield _text(middle, bottom + 14, name, "middle")


def chart_as_text(chart: Chart) -> str:
    columns = chart.columns(_TEXT_COLUMNS)
    names = ""
    for at, name in _names(chart, _TEXT_COLUMNS):
        # Without the source, whose wide letters would shift the names that follow.
        names = names.ljust(round(at * _TEXT_COLUMNS)) + name[: name.index("]") + 1]
    has_cache = _has_cache(chart, columns)
    series = (
        ("yours", [column.needed for column in columns], chart.top, size(chart.top)),
        ("held", [column.own for column in columns if has_cache], chart.top, size(chart.top)),
        ("all", [column.used for column in columns], chart.top, size(chart.top)),
        (_load_name(chart), [column.load for column in columns], 100, "100%"),
    )
    lines = [" · ".join(filter(None, (chart.title, _capacity(chart), chart.peak.text if chart.peak else "")))]
    lines += [f"cells {names}"] if names else []
    lines += [
        f"{name:5} {''.join(_bar(value, top) for value in values)} 0-{scale}"
        for name, values, top, scale in series
        if any(value is not None for value in values)
    ]
    start = _clock(chart.axis.start)
    end = _clock(chart.axis.end)
    cuts = "gaps cut short" if chart.axis.cuts else ""
    return "\n".join([*lines, f"{'':5} {start}{cuts.center(_TEXT_COLUMNS - len(start) - len(end))}{end}"])


def _bar(value: float | None, top: float) -> str:
    if value is None:
        return " "
    return _BARS[min(math.ceil(value / top * len(_BARS)), len(_BARS)) - 1] if value > 0 else "_"
