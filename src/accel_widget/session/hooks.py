"""What the session does as the extension loads, and around each cell."""

from __future__ import annotations

import contextlib
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from traitlets import TraitError

from accel_widget import log
from accel_widget.model import Finding, PinError
from accel_widget.session.observed import has_framework
from accel_widget.session.reply import Reply
from accel_widget.vendors import VENDORS

if TYPE_CHECKING:
    from accel_widget.session.kernel import Session


class Hooks:
    def __init__(self, session: Session) -> None:
        self._session = session
        # Told on the main thread, around each cell, whether one is running.
        self.listeners: set[Callable[[bool], None]] = set()
        self._shell: Any = None
        self.abandoned = False
        self._may_restore = True
        self._unsaid: Reply | None = None
        self._checked: object = []
        self._broken: list[Finding] = []
        self._cell_may_begin = threading.RLock()

    def attach(self, shell: Any) -> None:
        if self._shell is shell:
            return
        self.detach()
        try:
            self._session.settings.update_config(shell.config)
        except TraitError as error:
            log.swallowed()
            warnings.warn(f"accel_widget ignores a setting: {error}", stacklevel=2)
        self._shell = shell
        shell.configurables.append(self._session.settings)
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        self._session.watched = [name for name, vendor in VENDORS.items() if vendor.present()]
        # The cell that is running now, if any, began before the hooks were there.
        self._on_cell(busy=_inside_cell())
        self._restore()
        if _inside_cell():
            self._say()

    def detach(self) -> None:
        if self._shell is not None:
            self._shell.events.unregister("pre_run_cell", self._before_cell)
            self._shell.events.unregister("post_run_cell", self._after_cell)
            self._shell.configurables.remove(self._session.settings)
            self._shell = None
        self._session.supervisor.stop()
        self._session.supervisor.busy = False

    @contextlib.contextmanager
    def between_cells(self) -> Iterator[None]:
        """For a click. One that comes over a subshell, or during an `await`, can find a cell running."""
        with self._cell_may_begin:
            if self._session.supervisor.busy:
                raise PinError("A cell is running, so nothing was changed. Click again once it has ended.")
            yield

    def _restore(self) -> None:
        store = self._session.choices.store
        if not self._may_restore or not store.is_lasting:
            return
        reply = Reply(())
        if store.open().saved:
            from accel_widget.session.restore import restore

            reply = restore(
                self._session.pins, self._session.choices, self._session.survey(patient=True).reports
            )
        # Only now: after an Interrupt of that wait, the next cell tries again.
        self._may_restore, self._unsaid = False, Reply(reply.lines, reply.warnings + store.warnings())

    def _say(self) -> None:
        """An extension that loads with the kernel has no cell to print in, until the first one runs."""
        reply, self._unsaid = self._unsaid, None
        if reply and reply.lines:
            print(Reply(reply.lines))
        if reply and reply.warnings:
            print(Reply((), reply.warnings), file=sys.stderr)

    def _before_cell(self, info: object = None) -> None:
        if self.abandoned:
            return
        with self._cell_may_begin:
            self._on_cell(busy=True)
        # VS Code first runs cells of its own, whose output nobody sees, and one of them names the notebook.
        if self._may_restore or self._unsaid:
            with log.suppress(Exception):
                self._restore()
                if getattr(info, "store_history", True):
                    self._may_restore = False
                    self._say()

    def _after_cell(self, result: object = None) -> None:
        self._on_cell(busy=_inside_cell())  # %run and %%capture run cells within a cell.

    def _on_cell(self, *, busy: bool) -> None:
        if self.abandoned:
            return
        with log.suppress(Exception):  # A fault of ours must not show under the user's cell.
            try:
                self._session.pins.look(self._session.watched)
                if not busy:
                    self._check_pins()
                    if self._session.observer.is_outdated:
                        self._session.observer.read_installation(
                            self._session.pins.standings(self._session.reports)
                        )
                if not busy and has_framework():
                    self._session.observer.ask_frameworks(self._session.pins.standings(self._session.reports))
            finally:
                self._session.supervisor.touch(busy=busy)
                for listener in list(self.listeners):
                    listener(busy)

    def _check_pins(self) -> None:
        """Speak up under the cell that undoes a pin, and withdraw a claim that no longer holds."""
        self._session.choices.store.put_back()
        if self._session.choices.store.own.restarted and self._session.pins.has_started_unpinned:
            self._session.choices.note(self._session.reports, {})
        if (state := self._session.pins.state()) == self._checked:
            return
        self._checked = state
        standings = self._session.pins.standings(self._session.reports)
        broken = [f for standing in standings for f in standing.findings if f.code == "mask.pin-broken"]
        if broken != self._broken:
            self._session.choices.note(self._session.reports, {})
        for finding in broken:
            if finding not in self._broken:
                print(f"Warning: {finding.message} {finding.fix}", file=sys.stderr)
        self._broken = broken


def _inside_cell() -> bool:
    return any(
        frame.f_code.co_name == "run_code"
        and frame.f_globals.get("__name__") == "IPython.core.interactiveshell"
        for frame, _ in traceback.walk_stack(None)
    )
