"""`accel-widget watch`: the widget's frames, drawn as a table in a terminal."""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, cast

from accel_widget.cli.terminal import Screen
from accel_widget.cli.watch_table import Space, table
from accel_widget.session.kernel import session
from accel_widget.views.machine import View
from accel_widget.widget.frames import Frames


def watch() -> int:
    """Returns the exit status."""
    settings = session().settings
    settings.pause_after, settings.record = 0, False  # No kernel is kept awake, and there is no timeline.
    if sys.stdout is None:
        return 0
    is_screen = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return _on_screen(_Views()) if is_screen else _one_after_another(_Views())


class _Views:
    """As in the widget, the cards are built when they change, and each frame brings the activity."""

    def __init__(self) -> None:
        self._frames = Frames(session(), session().refresh(wait_for_start=False), session().others.watcher)
        self._serial = None

    def next(self) -> View:
        frame, supervisor = self._frames.next(), session().supervisor
        if frame["viewSerial"] != self._serial:
            self._serial, self._view = frame["viewSerial"], cast(View, json.loads(self._frames.view_json))
            for card in self._view["cards"]:
                _add_statuses(card)
        view, activity = self._view, frame["activity"]
        view["ram"] = " · ".join(filter(None, (activity["cpu"], activity["ram"])))
        for card in view["cards"]:
            card["metrics"] = activity["metrics"].get(card["id"], ())
        if supervisor.vendors and not supervisor.reports and view["cards"]:
            # A slow driver has started, and has yet to list its devices. This is no machine without any.
            return {**view, "cards": (), "calm": "Reading the devices…"}
        return view


def _add_statuses(card: Any) -> None:
    """Whether a holder is idle or orphaned, which the widget has in its panel."""
    statuses = {holder["pid"]: holder["status"] for holder in card["holders"]}
    for share in card["shares"]:
        share["detail"] = " · ".join(filter(None, (share["detail"], statuses.get(share["pid"]))))


def _on_screen(views: _Views) -> int:
    has_colour, status = not os.environ.get("NO_COLOR"), None
    with Screen() as screen:
        _listen(screen.wake)
        while status is None:
            screen.draw(table(views.next(), Space(*_size(), has_colour, _is_unicode())))
            status = screen.wait()
    return status


def _one_after_another(views: _Views) -> NoReturn:
    is_due = threading.Event()
    _listen(is_due.set)
    while True:
        width = _size()[0] if sys.stdout.isatty() else shutil.get_terminal_size((0, 0)).columns
        lines = table(views.next(), Space(width or None, None, False, _is_unicode()))
        print(*lines, "", sep="\n", flush=True)
        time.sleep(session().settings.interval / 2)  # Frames come close together as the probes start.
        is_due.clear()
        is_due.wait()


def _listen(listener: Callable[[], None]) -> None:
    session().supervisor.listen(listener, hardware=True)
    session().supervisor.touch()


def _size() -> tuple[int, int]:
    """The terminal knows best: COLUMNS and LINES do not follow a resize."""
    own, assumed = os.get_terminal_size(sys.stdout.fileno()), shutil.get_terminal_size()
    return own.columns or assumed.columns or 80, own.lines or assumed.lines or 24


def _is_unicode() -> bool:
    return sys.stdout.encoding.lower().startswith("utf")
