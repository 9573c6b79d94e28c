"""Carries out a click on one of the widget's buttons."""

from __future__ import annotations

from collections.abc import Sequence

from accel_widget import interrupts, log
from accel_widget.model import PinError
from accel_widget.pinning.clicks import cancel_change, click, pin_a_free_device
from accel_widget.pinning.pins import Pins
from accel_widget.session.demo import DemoSession
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import Session
from accel_widget.system import installation
from accel_widget.text.host import running_shell
from accel_widget.text.reply import Reply
from accel_widget.vendors.readings import DriverReport


@interrupts.held
def carry_out(session: Session | DemoSession, kind: str, device: str | None) -> Reply:
    """`kind` is a button's. Raises PinError for a click that is refused."""
    if isinstance(session, DemoSession):
        if kind == "free":
            return Reply(("Here, this would empty the cache and drop the last error's frames.",))
        return _change_pins(session.pins, kind, device, session.catch_up().probes.reports)
    hooks = hooks_of(session)
    with installation.explaining_changes(PinError):
        hooks.require_idle()  # So that a refusal need not wait for the driver.
        reports = session.others.named(session.supervisor.read(patient=True).reports)
        with hooks.between_cells():
            if kind == "free":
                session.pins.active.take_in(reports)
                released = session.release_memory(running_shell(), session.catch_up(), outputs=False)
                reply = Reply(released.lines)
            else:
                reply = _change_pins(session.pins, kind, device, reports)
            with log.suppress(Exception):  # The click has taken effect, and its answer must say so.
                session.recheck_software(reports)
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
