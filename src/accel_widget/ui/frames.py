"""What a live widget is sent. js/frame.ts mirrors it.

The cards are sent when they change. Every frame has the activity, and what is new in the timeline.
"""

from __future__ import annotations

import json
from typing import Any

from accel_widget.probe.supervisor import ProbeResults
from accel_widget.session.demo import DemoSession
from accel_widget.session.kernel import Session
from accel_widget.state import MachineState
from accel_widget.ui.activity import activity
from accel_widget.ui.timeline import TimelineFeed
from accel_widget.ui.view import build_view

as_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


class Frames:
    def __init__(self, session: Session | DemoSession, first: MachineState) -> None:
        self._session = session
        self.timeline = TimelineFeed(session.record)
        self._serial = 0
        self._view: dict[str, Any] = {}
        self.view_json = ""
        self._build_view(first)

    def next(self) -> dict[str, Any]:
        """Brings `view_json` up to date too."""
        machine = self._session.catch_up()
        self._build_view(machine)
        return self.of(machine.probes)

    def of(self, probes: ProbeResults) -> dict[str, Any]:
        news = self.timeline.news()
        return {"time": probes.time, "viewSerial": self._serial, "activity": activity(probes), "news": news}

    def _build_view(self, machine: MachineState) -> None:
        view = build_view(machine)
        steady = {**view, "ram": "", "cards": [{**card, "metrics": ()} for card in view["cards"]]}
        if steady != self._view:
            self._serial += 1
            self._view, self.view_json = steady, as_json({**steady, "serial": self._serial})
