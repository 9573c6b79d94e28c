"""The record as the live timeline gets it: whole at first, then only what is new.

js/link/frame.ts mirrors it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from accel_widget.text.reply import paragraph
from accel_widget.usage.figures import Usage
from accel_widget.usage.record import Highlights, Point, UsageRecord, thinned
from accel_widget.wording import MIB, energy, size

# For one device, and for all together.
_MOST_POINTS, _MOST_POINTS_IN_ALL = 400, 4000
_MOST_BANDS = 200


class TimelineFeed:
    def __init__(self, record: UsageRecord) -> None:
        self._record = record
        self.serial = 0
        # What has been sent.
        self._points: dict[str, int] = {}
        self._cells = 0
        self._highlights: dict[str, Highlights] = {}

    def whole(self) -> dict[str, Any]:
        """It may have points that the next news brings again."""
        with self._record.lock:
            points = {device: timeline.points() for device, timeline in self._record.timelines.items()}
            cells = list(self._record.cells)
            still_open = list(self._record.open_cells)
            highlights = dict(self._record.highlights)
        return self._document(points, cells, highlights) | {"open": _bands(still_open)}

    def news(self) -> dict[str, Any]:
        record = self._record
        with record.lock:
            points = {
                device: timeline.points(new)
                for device, timeline in record.timelines.items()
                if (new := timeline.added - self._points.get(device, 0))
            }
            self._points = {device: timeline.added for device, timeline in record.timelines.items()}
            cells = record.cells[max(len(record.cells) - (record.cells_added - self._cells), 0) :]
            highlights = {d: h for d, h in record.highlights.items() if h is not self._highlights.get(d)}
            self._cells, still_open = record.cells_added, list(record.open_cells)
        self._highlights |= highlights
        self.serial += 1
        return self._document(points, cells, highlights) | {"open": _bands(still_open)}

    def _document(
        self,
        points: Mapping[str, Sequence[Point]],
        cells: Sequence[Usage],
        highlights: Mapping[str, Highlights],
    ) -> dict[str, Any]:
        most = min(_MOST_POINTS, max(_MOST_POINTS_IN_ALL // max(len(points), 1), 20))
        return {
            "serial": self.serial,
            "points": {device: list(map(_point, thinned(found, most))) for device, found in points.items()},
            "bands": _bands(cell for cell in cells if cell.matters),
            "highlights": {device: _highlights(found) for device, found in highlights.items()},
        }


def _point(point: Point) -> tuple[float | None, ...]:
    start, time, _, used, own, load, _, _, needed = point
    figures = (
        round(start, 2),
        round(time, 2),
        None if used is None else round(used / MIB),
        None if own is None else round(own / MIB),
        None if load is None else round(load),
    )
    needed = None if needed is None else round(needed / MIB)
    return figures if needed == figures[3] else (*figures, needed)


def _bands(cells: Iterable[Usage]) -> list[dict[str, Any]]:
    return [
        {
            "cell": cell.cell,
            "source": cell.source,
            "started": round(cell.started, 3),
            "ended": None if cell.is_running else round(cell.started + cell.seconds, 3),
        }
        for cell in list(cells)[-_MOST_BANDS:]
    ]


def _highlights(found: Highlights) -> dict[str, Any]:
    peak = {
        "mib": round(found.peak / MIB),
        "time": round(found.peak_time, 2),
        "text": f"{'' if found.peak_exact else 'at least '}{size(found.peak)}",
    }
    spent = f"{'about ' if found.energy_is_estimate else ''}{energy(found.energy)} this session"
    return {
        "peak": peak if found.peak else None,
        "energy": f"{spent}{' (whole device)' if found.whole_device else ''}" if found.energy else None,
        "cell": found.cell,
        "verdicts": [paragraph(verdict.advice, "callout") for verdict in found.verdicts],
    }
