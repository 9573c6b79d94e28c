"""The widget for this machine. It receives the page's clicks, and answers each."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.core.getipython import get_ipython

from accel_widget import interrupts, log
from accel_widget.holders import stopping
from accel_widget.holders.process_info import described
from accel_widget.holders.stopping import StopError, StopRequest, consequences
from accel_widget.model import PinError
from accel_widget.pinning.clicks import cancel_change, click, pin_a_free_device
from accel_widget.pinning.pins import Pins
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import Session, session
from accel_widget.system import installation
from accel_widget.text.advice import Message
from accel_widget.text.host import running_shell
from accel_widget.text.outside import printable
from accel_widget.text.reply import Reply, ReplyError, as_text, paragraph
from accel_widget.vendors.readings import DriverReport
from accel_widget.views.info import machine_info
from accel_widget.widget.frames import Frames, as_json
from accel_widget.widget.live import LiveWidget, fallback_html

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


@interrupts.held
def carry_out(session: Session | DemoSession, kind: str, device: str | None) -> Reply:
    """`kind` is a button's. Raises PinError for a click that is refused."""
    if not isinstance(session, Session):
        if kind == "free":
            return Reply(("Here, this would empty the cache and drop the last error's frames.",))
        return _change_pins(session.pins, kind, device, session.last_state().probes.reports)
    hooks = hooks_of(session)
    with installation.explaining_changes(PinError):
        hooks.require_idle()  # So that a refusal need not wait for the driver.
        reports = session.others.named(session.supervisor.read(wait_for_hung_driver=True).reports)
        with hooks.between_cells():
            if kind == "free":
                session.pins.active.update(reports)
                released = session.release_memory(running_shell(), session.last_state(), outputs=False)
                reply = Reply(released.lines)
            else:
                reply = _change_pins(session.pins, kind, device, reports)
            with log.suppress(Exception):  # The click has taken effect, and its answer must say so.
                session.update_software(reports)
    return reply


def _change_pins(pins: Pins, kind: str, device: str | None, reports: Sequence[DriverReport]) -> Reply:
    match kind:
        case "pin" | "switch" | "add" | "unpin":
            return click(pins, kind, str(device), reports)
        case "unpin-all":
            return pins.unpin(reports, on_restart=pins.store.is_lasting)
        case "cancel":
            return cancel_change(pins, reports)
    return pin_a_free_device(pins, reports)


class Asked(NamedTuple):
    reply: Reply
    # What the confirming click must name.
    ticket: str | None


class StopClicks:
    """Of one widget. Only its last question can be confirmed, and only once."""

    def __init__(self, session: Session | DemoSession) -> None:
        self._session = session
        self._open: dict[str, StopRequest] = {}

    def ask(self, process: str) -> Asked:
        """`process` is the PID and the birth of the one that the panel showed."""
        self._open.clear()
        if not isinstance(self._session, Session):
            simulated = "Here, this would say what the process would lose, and ask before stopping it."
            return Asked(Reply((simulated,)), None)
        if not (named := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,20})", process)):
            raise StopError("The click names no process.")
        request = stopping.ask_to_stop(int(named[1]), self._session.others, kill=False, birth=int(named[2]))
        ticket = f"{process}/{os.urandom(8).hex()}"
        self._open[ticket] = request
        return Asked(Reply((f"Stop {described(request.details)}?", *consequences(request))), ticket)

    def confirm(self, ticket: str) -> Reply:
        request = self._open.pop(ticket, None)
        if request is None or not isinstance(self._session, Session):
            raise StopError("That question is no longer open, so nothing was stopped. Click Stop… again.")
        return stopping.stop(request, self._session.others)
