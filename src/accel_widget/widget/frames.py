"""What a live widget is sent. js/link/frame.ts mirrors it.

The cards are sent when they change. Every frame has the activity, and what is new in the timeline.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from accel_widget.holders.process_info import ProcessInfo
from accel_widget.holders.watcher import Watcher
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.session.kernel import Session
from accel_widget.state import MachineState
from accel_widget.views.activity import activity
from accel_widget.views.machine import Card, build_view
from accel_widget.widget.timeline import TimelineFeed
from accel_widget.wording import holder_facts, holder_title, rough_age, short_folder

if TYPE_CHECKING:
    from accel_widget.demo.machine import DemoSession

# Other notebooks' claims and the ages of holders change without a word to us.
_REBUILD_FRAMES, _REBUILD_SECONDS = 5, 5.0
# A message can be dropped, and during a cell the page cannot ask for it again.
_RESEND_SECONDS = 10.0
_MOST_SUSPECTS = 4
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
        self._build_view(first)

    def next(self) -> dict[str, Any]:
        """Brings `view`, `holders` and `view_json` up to date too."""
        session = self._session
        if not isinstance(session, Session):  # All of a demo's figures move.
            machine = session.last_state()
            self._build_view(machine)
            return self.of(machine.probes)
        probes = session.supervisor.latest()
        inputs = _inputs(session, probes), self._watcher.found
        self._frames_since_built += 1
        age = time.monotonic() - self._built_at
        is_old = self._frames_since_built >= _REBUILD_FRAMES or age > _REBUILD_SECONDS
        # With no report there is only the host's card, which follows its RAM.
        if is_old or inputs != self._built_from or not probes.reports:
            self._build_view(session.last_state(probes), is_busy=session.supervisor.busy)
            self._built_from = inputs
        return self.of(probes)

    def of(self, probes: ProbeResults) -> dict[str, Any]:
        news = self.timeline.news()
        return {"time": probes.time, "viewSerial": self._serial, "activity": activity(probes), "news": news}

    def _build_view(self, machine: MachineState, *, is_busy: bool = False) -> None:
        self.view, self._built_at, self._frames_since_built = build_view(machine), time.monotonic(), 0
        found, now = self._processes(machine), machine.snapshot.time
        # By card.
        self.holders = {card["id"]: panel_holders(card, found, now) for card in self.view["cards"]}
        is_resent = is_busy and self._built_at - self._sent_at > _RESEND_SECONDS
        if (self.view, self.holders) != self._sent or is_resent:
            self._serial += 1
            self._sent, self._sent_at = (self.view, self.holders), self._built_at
            cards = [{**card, "holders": self.holders[card["id"]]} for card in self.view["cards"]]
            self.view_json = as_json({**self.view, "cards": cards, "serial": self._serial})

    def _processes(self, machine: MachineState) -> Sequence[ProcessInfo]:
        if not isinstance(self._session, Session):
            return self._session.details(machine)
        self._watcher.keep_up(machine.probes.reports)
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
    return devices, findings, probes.late, probes.starting, pools, session.changes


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
