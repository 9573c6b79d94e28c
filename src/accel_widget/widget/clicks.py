"""Hands a click to the feature that carries it out: pinning, memory or stopping."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from accel_widget import interrupts, log
from accel_widget.holders import stopping
from accel_widget.holders.advice import described
from accel_widget.holders.stopping import StopError, StopRequest, consequences
from accel_widget.model import PinError
from accel_widget.pinning.clicks import cancel_change, click, pin_a_free_device
from accel_widget.pinning.pins import Pins
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import Session
from accel_widget.system import installation
from accel_widget.text.host import running_shell
from accel_widget.text.reply import Reply
from accel_widget.vendors.readings import DriverReport

if TYPE_CHECKING:
    from accel_widget.demo.machine import DemoSession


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
