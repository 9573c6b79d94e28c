"""Puts what the recorder makes into the lines of a run's file, as it is made. run.py reads them back.

A line is `[serial, kind, content]`. The serial number lets a reader pass over a line that it has twice.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from accel_widget.runs.folder import as_line
from accel_widget.runs.outbox import Outbox
from accel_widget.text.advice import as_advice
from accel_widget.usage.figures import HOST, NOTICEABLE, DeviceUsage, Usage
from accel_widget.usage.record import Highlights, Point


class Journal:
    """The recorder adds to it with `lock` held."""

    def __init__(self, outbox: Outbox, lock: threading.RLock) -> None:
        self.file = outbox.path
        self._outbox, self._lock = outbox, lock
        self._serials = itertools.count(1)
        # The cells' load on their devices, in percent times seconds, and those seconds.
        self._load = self._loaded_seconds = 0.0
        self._is_in_a_cell = False
        # By device, the memory in use when it last moved. And whether the next batch may not wait.
        self._used: dict[str, int] = {}
        self._is_due = True
        self._line: int | None = None

    def add_points(self, points: Sequence[tuple[str, int | None, Point]]) -> None:
        self._add("samples", [point_row(*point) for point in points], is_dispensable=True)
        for device, _, point in points:
            if abs((point.used or 0) - self._used.get(device, -math.inf)) >= NOTICEABLE:
                self._used[device], self._is_due = point.used or 0, True
            if self._is_in_a_cell and device != HOST and point.own and point.utilization is not None:
                self._load += point.utilization * (point.time - point.start)
                self._loaded_seconds += point.time - point.start

    def add_open_cell(self, cell: Usage) -> None:
        """As it begins and as it ends, since its figures must wait for another sample."""
        self._is_in_a_cell = cell.is_running
        self._add("began" if cell.is_running else "ran", cell_fields(cell), is_dispensable=True)
        self._outbox.flush()

    def add_cell(self, cell: Usage) -> None:
        self._add("cell", cell_fields(cell))
        self._is_due = True

    def end_batch(self, highlights: Mapping[str, Highlights], line: int | None) -> None:
        """With all that a list of runs needs, so that it reads only the end of each file.

        A batch in which no memory has moved waits for the next, which halves the cost of writing.
        """
        if not self._is_due and line == self._line:
            self._is_due = True
            return
        self._is_due, self._line = False, line
        peak = max((known.peak for device, known in highlights.items() if device != HOST), default=0)
        peak_ram = highlights[HOST].peak if HOST in highlights else 0
        load = round(self._load / self._loaded_seconds, 1) if self._loaded_seconds else None
        seen = [round(time.time(), 3), peak or None, peak_ram or None, load, line]
        self._add("seen", seen, is_dispensable=True)
        self._outbox.flush()

    def pause(self) -> None:
        """Let the writer end. Only for the reader thread, since it waits."""
        if self._outbox.has_writer:
            self.mark("paused")
            self._outbox.await_the_pause()

    def mark(self, *kinds: Literal["paused", "closed", "opened"]) -> None:
        """`closed` is an end that was meant, and `opened` takes that back."""
        with self._lock:
            for kind in kinds:
                self._add(kind, round(time.time(), 3))
            self._outbox.flush()

    def _add(self, kind: str, content: object, *, is_dispensable: bool = False) -> None:
        serial = next(self._serials)
        self._outbox.add(serial, as_line([serial, kind, content]), is_dispensable=is_dispensable)


def point_row(device: str, total: int | None, point: Point) -> tuple[object, ...]:
    """Times are in whole milliseconds, which are quicker to write than fractions."""
    return device, total, round(point.start * 1000), round(point.time * 1000), *point[2:]


def cell_fields(cell: Usage) -> dict[str, Any]:
    return _without_defaults(cell) | {"devices": list(map(_device_fields, cell.devices))}


def _device_fields(used: DeviceUsage) -> dict[str, Any]:
    fields = _without_defaults(used)
    if used.verdicts:
        fields["verdicts"] = [[code, label, vars(as_advice(advice))] for code, label, advice in used.verdicts]
    return fields


def _without_defaults(record: Usage | DeviceUsage) -> dict[str, Any]:
    defaults = record._field_defaults
    return {
        name: value
        for name, value in zip(record._fields, record, strict=True)
        if name not in defaults or value != defaults[name]
    }
