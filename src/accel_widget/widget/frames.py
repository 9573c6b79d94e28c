"""What a live widget is sent. js/link/frame.ts mirrors it.

The cards are sent when they change. Every frame has the activity, with RAM and its shortages. The timeline is
sent whole at first, and then only what is new in it.
"""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from accel_widget.holders.process_info import ProcessInfo
from accel_widget.holders.survey import Watcher
from accel_widget.pinning.active import mask_of
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.session.kernel import Session
from accel_widget.state import MachineState
from accel_widget.text.reply import paragraph
from accel_widget.usage.figures import HOST, Usage
from accel_widget.usage.record import Highlights, Point, UsageRecord, thinned
from accel_widget.vendors import VENDORS
from accel_widget.views.machine import Card, activity, build_view, host_row
from accel_widget.widget.ram import ram_card
from accel_widget.wording import MIB, energy, holder_facts, holder_title, rough_age, short_folder, size

if TYPE_CHECKING:
    from accel_widget.demo.machine import DemoSession


# Seconds until the cards are built again, though none of their inputs has changed. A running cell can start
# a runtime, and another kernel's claim can end, without a word to us. At rest, only the holders grow older.
_REBUILD_SECONDS, _REBUILD_AT_REST_SECONDS = 5.0, 30.0
_REBUILD_FRAMES = 5
# A message can be dropped, and during a cell the page cannot ask for it again.
_RESEND_SECONDS = 10.0
_MOST_SUSPECTS = 4
# For one device, and for all together.
_MOST_POINTS, _MOST_POINTS_IN_ALL = 400, 4000
_MOST_BANDS = 200

as_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


class Frames:
    def __init__(self, session: Session | DemoSession, first: MachineState, watcher: Watcher) -> None:
        self._session, self._watcher = session, watcher
        self.timeline = TimelineFeed(session.record)
        self.view_json = ""
        self._serial = self._frames_since_built = 0
        self._built_from: object = None
        self._sent: object = None
        self._built_at = self._sent_at = -math.inf
        if isinstance(session, Session):
            watcher.keep_up(first.probes.reports)
        self._build_view(first)

    def next(self) -> dict[str, Any]:
        """Brings `view`, `holders` and `view_json` up to date too."""
        session = self._session
        if not isinstance(session, Session):  # All of a demo's figures move.
            machine = session.last_state()
            self._build_view(machine)
            return self.of(machine.probes)
        probes = session.supervisor.latest()
        self._watcher.keep_up(probes.reports)
        inputs = _inputs(session, probes), self._watcher.found
        self._frames_since_built += 1
        age = time.monotonic() - self._built_at
        if session.supervisor.busy or self._shows_claims:
            is_old = self._frames_since_built >= _REBUILD_FRAMES or age > _REBUILD_SECONDS
        else:
            is_old = age > _REBUILD_AT_REST_SECONDS
        if is_old or inputs != self._built_from:
            self._build_view(session.last_state(probes), is_busy=session.supervisor.busy)
            self._built_from = inputs
        elif HOST in self.holders:  # For `accel-widget watch`, whose only row then follows the RAM.
            self.view["cards"] = (host_row(probes.host),)
        return self.of(probes)

    def of(self, probes: ProbeResults) -> dict[str, Any]:
        figures = {
            **activity(probes),
            "host": ram_card(probes.host),
            "shortages": [shortage._asdict() for shortage in self._session.record.shortages],
        }
        news = self.timeline.news()
        return {"time": probes.time, "viewSerial": self._serial, "activity": figures, "news": news}

    def _build_view(self, machine: MachineState, *, is_busy: bool = False) -> None:
        self.view, self._built_at, self._frames_since_built = build_view(machine), time.monotonic(), 0
        self._shows_claims = any(machine.claims.values())
        found, now = self._processes(machine), machine.snapshot.time
        # By card.
        self.holders = {card["id"]: panel_holders(card, found, now) for card in self.view["cards"]}
        devices = [card for card in self.view["cards"] if card["id"] != HOST]
        cards = [{**card, "holders": self.holders[card["id"]]} for card in devices]
        for_the_page = {**self.view, "cards": cards}
        is_resent = is_busy and self._built_at - self._sent_at > _RESEND_SECONDS
        if for_the_page != self._sent or is_resent:
            self._serial += 1
            self._sent, self._sent_at = for_the_page, self._built_at
            self.view_json = as_json({**for_the_page, "serial": self._serial})

    def _processes(self, machine: MachineState) -> Sequence[ProcessInfo]:
        if not isinstance(self._session, Session):
            return self._session.details(machine)
        return self._watcher.found


def _inputs(session: Session, probes: ProbeResults) -> object:
    """What the cards show at once if it changes."""
    devices = [
        (device.id, device.state, device.memory, device.holders)
        for report in probes.reports
        for device in report.devices
    ]
    findings = [report.findings for report in probes.reports]
    pools = session.frameworks.pools(busy=session.supervisor.busy)
    claims = session.pins.store.last_changes()
    # A thread or a button can set one between cells.
    masks = [mask_of(VENDORS[report.vendor], os.environ) for report in probes.reports]
    return devices, findings, probes.late, probes.starting, pools, session.changes, claims, masks


class PanelHolder(TypedDict):
    pid: int
    # A suspect has no part of the gauge, and so brings its own title and detail.
    suspect: tuple[str, str] | None
    command: str | None
    folder: str | None
    status: str
    # What a click on Stop names: the PID and the birth. None if it may not be stopped.
    stop: str | None


def panel_holders(card: Card, found: Sequence[ProcessInfo], now: float) -> list[PanelHolder]:
    in_gauge = {share["pid"] for share in card["shares"]}
    holders = [d for d in found if card["id"] in d.held and d.holder.pid in in_gauge and d.birth is not None]
    is_unexplained = card["state"] != "free"
    suspects = [details for details in found if card["id"] in details.suspected and is_unexplained]
    suspects.sort(key=lambda details: not details.seems_forgotten)
    return [_shown(details, now) for details in (*holders, *suspects[:_MOST_SUSPECTS])]


def _shown(details: ProcessInfo, now: float) -> PanelHolder:
    holder, suspect = details.holder, None
    if details.suspected:
        facts = [*holder_facts(holder), rough_age(now - (holder.started or now))]
        suspect = holder_title(holder), " · ".join(facts)
    return PanelHolder(
        pid=holder.pid,
        suspect=suspect,
        # A notebook's name says more than its kernel's command.
        command=details.command if details.is_mine and (holder.child or not holder.notebook) else None,
        folder=details.folder and short_folder(details.folder),
        status=" · ".join(details.status(now)),
        stop=None if details.refusal else f"{holder.pid}:{details.birth}",
    )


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
