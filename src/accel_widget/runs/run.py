"""A run, as its file tells it. A line that is torn or damaged costs only itself."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.runs import folder
from accel_widget.runs.journal import cell_fields, point_row
from accel_widget.runs.witness import Ending
from accel_widget.text.advice import advice_from_json
from accel_widget.text.outside import printable
from accel_widget.usage.figures import HOST, SHORTEST_FOR_LOAD, DeviceUsage, Status, Usage, Verdict
from accel_widget.usage.record import Point, UsageRecord, mean, thinned

_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)
# Seconds by which the probe's and the kernel's time for one sample can differ.
_SAME_SAMPLE = 0.02
_MOST_UNREAD = 512
_POINTS_IN_A_LINE = 200


class UnreadableError(Exception):
    """Its header is damaged, or is a later release's."""

    def __init__(self, *, is_newer: bool = False) -> None:
        self.is_newer = is_newer


class Seen(NamedTuple):
    """The last that the kernel said of itself."""

    time: float = 0.0
    peak: int | None = None
    peak_ram: int | None = None
    load: float | None = None
    # In the cell that was running.
    line: int | None = None


class Run:
    def __init__(self, path: str, header: dict[str, Any]) -> None:
        self.path, self.header = path, header
        self.state: str = header.pop("state", "open")
        self.id, self.name = printable(header["id"]), printable(header["name"])
        self.started = float(header["started"])
        self.record = UsageRecord()
        self.seen = Seen()
        self.last_time = self.started
        self.written_at = 0.0
        self.is_paused = False
        self.ending: Ending | None = None
        # The file in which Linux counts its kills, and the count that the run had outlived.
        self.kills: tuple[str, int] | None = None
        self._serial = 0
        # By their start: the cells that have no figures yet.
        self._open_cells: dict[float, Usage] = {}
        # By device: the probe's samples from while the kernel read none, each with the device's total.
        self._unread: dict[str, list[tuple[int | None, Point]]] = {}

    @property
    def is_job(self) -> bool:
        return "command" in self.header

    @property
    def running_cell(self) -> Usage | None:
        """The one that had begun and not ended when the file ends."""
        last = max(self._open_cells.values(), default=None)
        return last if last and last.is_running else None

    def add_lines(self, lines: Iterable[bytes]) -> None:
        for line in filter(bytes.strip, lines):
            with log.suppress(*_DAMAGE):
                serial, kind, content = json.loads(line)
                if serial == 0 or serial > self._serial:
                    self._add(kind, content)
                    self._serial = max(self._serial, serial)

    def _add(self, kind: str, content: Any) -> None:
        match kind:
            case "samples":
                self._add_points(map(_point_of, content))
            case "unread":
                for device, total, point in map(_point_of, content):
                    self._unread.setdefault(device, []).append((total, point))
                    self._note_time(point.time)
            case "began" | "ran":
                self._add_open_cell(_cell_of(content))
            case "cell":
                cell = _cell_of(content)
                self._open_cells.pop(cell.started, None)
                self.record.add_cell(cell)
            case "seen":
                seen = Seen(*content[: len(Seen._fields)])
                self._note_time(seen.time)
                self.seen = seen
            case "paused" | "closed" | "opened":
                self._note_time(content)
                self.is_paused = kind == "paused"
            case "kills":
                self.kills = str(content[0]), int(content[1])
            case "ending":
                self._note_time(content["time"] or 0)
                self.ending = Ending(
                    time=content["time"],
                    status=content["status"],
                    was_counted=content["was_counted"],
                    with_its_group=content["with_its_group"],
                )

    def _note_time(self, time: float) -> None:
        self.last_time = max(self.last_time, time)

    def _add_points(self, points: Iterable[tuple[str, int | None, Point]]) -> None:
        for device, total, point in points:
            self.record.add_point(device, total, point)
            self._note_time(point.time)
            if unread := self._unread.get(device):  # The kernel has caught up, and knows more of them.
                self._unread[device] = [each for each in unread if each[1].time > point.time + _SAME_SAMPLE]
        self.is_paused = False

    def _add_open_cell(self, cell: Usage) -> None:
        self._note_time(cell.started + cell.seconds)
        self._open_cells[cell.started] = cell
        if cell.is_running:
            self.seen, self.is_paused = self.seen._replace(line=None), False

    def add_unread(self) -> None:
        """The samples that the kernel never read, as when it died in a call that held Python's lock."""
        cell = self.running_cell
        for device, unread in self._unread.items():
            timeline = self.record.timelines.get(device)
            last = timeline.points(1)[0] if timeline else None
            # Only the kernel can tell a framework's cache from what the work needs.
            has_no_cache = device == HOST or last is None or last.needed == last.own
            for total, point in unread:
                if last is None or point.time > last.time + _SAME_SAMPLE:
                    count = cell.cell if cell and point.time > cell.started else None
                    needed = point.own if has_no_cache else None
                    self.record.add_point(device, total, point._replace(cell=count, needed=needed))
        self._unread = {}

    def add_open_cells(self, status: Status) -> None:
        """With the figures that their samples give. `status` is that of one which has not ended."""
        points = {device: timeline.points() for device, timeline in self.record.timelines.items()}
        for cell in sorted(self._open_cells.values()):
            if cell.is_running:
                cell = cell._replace(seconds=max(self.last_time - cell.started, 0), status=status)
            rows = [self._from_samples(cell, device, found) for device, found in points.items()]
            sampled = {used.device: used for used in rows if used}
            for counted in cell.devices:  # What the kernel knew as the cell ended.
                used = sampled.get(counted.device, counted)
                sampled[used.device] = used._replace(peak=max(used.peak or 0, counted.peak or 0) or None)
            devices = sorted(sampled.values(), key=lambda used: used.device == HOST)
            self.record.add_cell(cell._replace(devices=tuple(devices) or (DeviceUsage(HOST),)))

    def _from_samples(self, cell: Usage, device: str, points: list[Point]) -> DeviceUsage | None:
        within = [
            point for point in points if cell.started < point.time <= cell.started + cell.seconds + 1e-3
        ]
        held = max((point.own or 0 for point in within), default=0)
        may_be_ours = any(point.own is None and point.utilization for point in within)
        if not (held or may_be_ours or device == HOST):
            return None
        used = DeviceUsage(
            device,
            self.record.timelines[device].total,
            peak=round(max((point.needed or 0 for point in within), default=0)) or None,
            peak_held=held or None,
            peak_used=max((point.used or 0 for point in within), default=0) or None,
        )
        if cell.seconds < SHORTEST_FOR_LOAD:
            return used
        power = mean((point.power, point.time - point.start) for point in within)
        return used._replace(
            utilization=mean((point.utilization, point.time - point.start) for point in within),
            energy=None if power is None else power * cell.seconds,
            energy_is_estimate=power is not None,
            whole_device=True,
        )

    def lines(self) -> Iterator[bytes]:
        """The file's content again, with no more samples and cells than a record keeps."""

        def line(kind: str, content: object) -> bytes:
            return folder.as_line([0, kind, content])

        yield folder.first_line(self.header, self.state)
        for device, timeline in self.record.timelines.items():
            rows = [point_row(device, timeline.total, point) for point in timeline.points()]
            for start in range(0, len(rows), _POINTS_IN_A_LINE):
                yield line("samples", rows[start : start + _POINTS_IN_A_LINE])
        for device, unread in self._unread.items():
            points = thinned([point for _, point in unread], _MOST_UNREAD)
            yield line("unread", [point_row(device, unread[-1][0], point) for point in points])
        for cell in self.record.cells:
            yield line("cell", cell_fields(cell))
        for cell in self._open_cells.values():
            yield line("began" if cell.is_running else "ran", cell_fields(cell))
        if self.kills:
            yield line("kills", self.kills)
        yield folder.as_line([self._serial, "seen", self.seen])
        if self.ending:
            yield line("ending", self.ending)


def _point_of(row: list[Any]) -> tuple[str, int | None, Point]:
    device, total, start, time, *figures = row[: len(Point._fields) + 2]
    return printable(device), total, Point(start / 1000, time / 1000, *figures)


def _cell_of(fields: dict[str, Any]) -> Usage:
    """Fields that a later release has added are passed over."""
    cell = Usage(**{name: fields[name] for name in Usage._fields if name in fields})
    devices = tuple(map(_device_of, fields["devices"]))
    return cell._replace(devices=devices, source=printable(cell.source), reset=tuple(cell.reset))


def _device_of(fields: dict[str, Any]) -> DeviceUsage:
    used = DeviceUsage(**{name: fields[name] for name in DeviceUsage._fields if name in fields})
    verdicts = (
        Verdict(code, label, advice_from_json(advice)) for code, label, advice in fields.get("verdicts", ())
    )
    return used._replace(device=printable(used.device), verdicts=tuple(verdicts))


def read(path: str, *, last_bytes: int | None = None) -> Run:
    """Raises OSError or UnreadableError. With `last_bytes`, only the header and those are read."""
    with open(path, "rb", opener=folder.open_private) as file:
        try:
            header = json.loads(file.readline(1 << 16))
            if (version := header.pop("format")) != folder.FORMAT:
                raise UnreadableError(is_newer=version > folder.FORMAT)
            run = Run(path, header)
        except _DAMAGE:
            raise UnreadableError from None
        facts = os.fstat(file.fileno())
        run.written_at = facts.st_mtime
        if last_bytes:
            file.seek(max(facts.st_size - last_bytes, file.tell()))
        run.add_lines(file.read(2 * folder.MOST_BYTES_OF_A_RUN).split(b"\n"))
    return run


def thin(path: str) -> None:
    """Rewrite a file with its older samples merged."""
    draft = f"{path}.draft"
    try:
        with open(draft, "wb", opener=folder.open_private) as file:
            file.writelines(read(path).lines())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except (OSError, UnreadableError):
        log.swallowed()
        with log.suppress(OSError):
            os.unlink(draft)
