"""The widget for this machine. It receives the page's clicks, and answers each."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from accel_widget import log
from accel_widget.session.kernel import Session, session
from accel_widget.text.advice import Message
from accel_widget.text.outside import printable
from accel_widget.text.reply import Reply, ReplyError, as_text, paragraph
from accel_widget.views.info import machine_info
from accel_widget.widget.clicks import StopClicks, carry_out
from accel_widget.widget.fallback import fallback_html
from accel_widget.widget.frames import Frames, as_json
from accel_widget.widget.live import LiveWidget

if TYPE_CHECKING:
    from accel_widget.demo.machine import DemoSession


class AccelWidget(LiveWidget):
    """Live cards for this machine's accelerators, with buttons that pin them."""

    def _find_session(self) -> Session | DemoSession:
        return session()

    def _first_frame(self) -> tuple[Frames, dict[str, Any]]:
        self._session = self._find_session()
        self._stop_clicks = StopClicks(self._session)
        # A terminal has no later frame to show what a slow driver finds.
        first = self._session.refresh(wait_for_start=not hasattr(get_ipython(), "kernel"))
        self._supervisor.touch()
        frames = Frames(self._session, first, session().others.watcher)
        return frames, frames.of(first.probes)

    def _serve(self, request: object) -> None:
        match request:
            case {"kind": "pin" | "switch" | "add" | "unpin" as kind, "device": str(id_), "id": str(ticket)}:
                self._act(ticket, kind, id_)
            case {"kind": "stop" | "confirm-stop" as kind, "device": str(target), "id": str(ticket)}:
                self._act(ticket, kind, target)
            case {"kind": "unpin-all" | "cancel" | "auto" | "free" as kind, "id": str(ticket)}:
                self._act(ticket, kind)
            case _:
                super()._serve(request)

    def _act(self, ticket: str, kind: str, device: str | None = None) -> None:
        """Every click gets an answer, or its button would stay pending."""
        to_confirm = None
        try:
            self._supervisor.touch()
            if kind == "stop":
                reply, to_confirm = self._stop_clicks.ask(str(device))
            elif kind == "confirm-stop":
                reply = self._stop_clicks.confirm(str(device))
            else:
                reply = carry_out(self._session, kind, device)
            tone = "warning" if reply.warnings or kind == "stop" else "info"
        except (Exception, KeyboardInterrupt) as error:
            log.swallowed()
            tone, reply = "error", Reply(_what_went_wrong(error))
        paragraphs = reply.paragraphs()
        if self._session.simulated:
            paragraphs.append(paragraph("This is a simulation: nothing real was changed."))
        with self._lock:
            self._answer = {
                "id": printable(ticket),
                "tone": tone,
                "paragraphs": paragraphs,
                "confirm": to_confirm,
            }
            try:
                self._refresh()
            except Exception:
                log.swallowed()
                self._frame = as_json({**json.loads(self._frame), "answer": self._answer})

    def _ipython_display_(self, **_: object) -> None:
        machine = self._session.last_state()
        if machine.probes.late:
            machine = self._session.refresh(wait_for_start=False)
        html = fallback_html(machine_info(machine, is_dated_above=True), self._snapshot_class)
        self._display_after(
            {"text/html": html, "text/plain": as_text(machine_info(machine), indent_commands=True)}
        )


class DemoWidget(AccelWidget):
    _is_simulated = True

    def __init__(self, demo: DemoSession) -> None:
        self._demo = demo
        super().__init__()

    def _find_session(self) -> Session | DemoSession:
        return self._demo


def _what_went_wrong(error: BaseException) -> tuple[Message, ...]:
    if isinstance(error, ReplyError):
        return error.messages
    if isinstance(error, KeyboardInterrupt):
        return ("The click was interrupted.",)
    return (f"The click failed: {type(error).__name__}: {error}",)
