"""The live widget's kernel half: frames out, requests in."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from accel_widget import installation, log
from accel_widget.model import PinError, plain, printable
from accel_widget.probe.supervisor import Survey
from accel_widget.session.auto import Shortage
from accel_widget.session.demo import DemoMachine
from accel_widget.session.kernel import session
from accel_widget.session.machine import Machine, status
from accel_widget.session.reply import Reply
from accel_widget.session.request import Request
from accel_widget.ui import history
from accel_widget.ui.table import as_html, as_text
from accel_widget.ui.view import View, build_view
from accel_widget.vendors.contract import Report

_STATIC = Path(__file__).parent / "static"
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_HINT = (
    "A snapshot from {when}. For live cards, run the cell in a notebook. If you have just installed "
    "accel_widget, reload the page first. If the cards still do not show, run "
    "<code>pip install anywidget</code> in the Jupyter server's environment, and reload again."
)


class AccelWidget(anywidget.AnyWidget):
    """Live cards for this machine's accelerators, with buttons that pin them."""

    _esm = (_STATIC / "widget.js").read_text(encoding="utf-8")
    _css = (_STATIC / "widget.css").read_text(encoding="utf-8")
    # The whole state in one trait, so that a dropped frame is made good by the next.
    _frame = traitlets.Dict().tag(sync=True)
    # Sent by the cell hooks, to a view that may not hear the reader thread.
    _busy = traitlets.Bool().tag(sync=True)

    _open: ClassVar[set[AccelWidget]] = set()

    def __init__(self, **kwargs: Any) -> None:
        self._supervisor = session().supervisor
        self._lock = threading.RLock()
        self._history = history.History()
        self._views: set[str] = set()
        self._answer: dict[str, Any] | None = None
        if shell := get_ipython():
            session().hooks.attach(shell)
        self._machine = self._find_machine()
        # A terminal has no later frame to show what a slow driver finds.
        first = self._machine.survey(wait_for_start=not hasattr(shell, "kernel"))
        self._supervisor.touch()
        super().__init__(_frame=self._build_frame(first), _busy=self._supervisor.busy, **kwargs)
        # A layout is a widget too, which ipywidgets never closes by itself.
        self._own_layout = None if "layout" in kwargs else self.layout
        self.on_msg(self._on_request)
        if self.comm is not None:
            # A page without widget support closes the channel. After a reload, ipywidgets would
            # bring the cards back with buttons that nobody hears.
            self.comm.on_close(lambda _: self.close())
        self._open.add(self)
        self._tell_of_cells(True)
        # A view's greeting waits for the cell to end, so the frames cannot wait for it.
        self._listen()
        self._supervisor.touch()

    def _find_machine(self) -> Machine:
        return session()

    def close(self) -> None:
        if self in self._open:
            self._open.discard(self)
            self._supervisor.forget(self._push)
            self._tell_of_cells(False)
            if self._own_layout is not None:
                self._own_layout.close()
        super().close()

    def _listen(self) -> None:
        self._supervisor.listen(self._push, hardware=not self._machine.simulated)

    def _tell_of_cells(self, is_needed: bool) -> None:
        if is_needed:
            session().hooks.listeners.add(self._on_cell)
            self._on_cell(self._supervisor.busy)
        else:
            session().hooks.listeners.discard(self._on_cell)

    def _on_cell(self, busy: bool) -> None:
        self._busy = busy

    def _build_view(self, survey: Survey) -> View:
        return build_view(status(self._machine, survey), self._history.cpu_load(survey.host))

    def _build_frame(self, survey: Survey, *, pushed: bool = False) -> dict[str, Any]:
        supervisor, view = self._supervisor, self._build_view(survey)
        loads = {card.id: None if card.late else card.load for card in view.cards}
        self._history.add(survey.time, supervisor.interval, loads)
        if paused := supervisor.paused:
            self._history.interrupt()
        return {
            "time": survey.time,
            "interval": supervisor.interval,
            "pauseAfter": session().settings.pause_after,
            "busy": supervisor.busy,
            "paused": paused,
            "pushed": pushed,
            "snapshotClass": self._snapshot_class,
            "answer": self._answer,
            "history": self._history.recent(),
            "view": plain(view),
        }

    @property
    def _snapshot_class(self) -> str:
        return f"accel-snapshot-{id(self):x}"

    def _refresh(self, *, pushed: bool = False) -> None:
        with self._lock:
            self._frame = self._build_frame(self._machine.latest(), pushed=pushed)

    def _push(self) -> None:
        self._refresh(pushed=True)

    def _on_request(self, _widget: object, request: object, _buffers: object) -> None:
        with log.suppress(Exception):  # Nobody would see the traceback, or it would land under some cell.
            self._serve(request)

    def _serve(self, request: object) -> None:
        choices = self._machine.choices
        match request:
            case {"kind": "views", "page": str(page), "open": bool(is_open), **rest}:
                self._count_page(page, is_open)
                self._tell_of_cells(is_open and rest.get("hears") is not True)
            case {"kind": "poll"}:
                self._tell_of_cells(True)
                self._refresh()
            case {"kind": "wake"}:
                self._listen()
                self._supervisor.touch()
            case {"kind": "pin" | "switch" | "add" | "unpin" as kind, "device": str(id_), "id": str(ticket)}:
                self._act(ticket, lambda reports: choices.click(kind, id_, reports))
            case {"kind": "unpin-all", "id": str(ticket)}:
                self._act(ticket, lambda reports: choices.unpin(reports, on_restart=choices.store.is_lasting))
            case {"kind": "cancel", "id": str(ticket)}:
                self._act(ticket, choices.cancel)
            case {"kind": "auto", "id": str(ticket)}:
                self._act(ticket, self._pin_free)
            case {"kind": "free", "id": str(ticket)}:
                self._act(ticket, self._free)

    def _count_page(self, page: str, is_open: bool) -> None:
        """Stop the frames of a widget whose output was cleared. A page that reloads says no goodbye."""
        if is_open:
            self._views.add(page)
            self._listen()
            if not self._supervisor.paused:
                self._supervisor.touch()
        else:
            self._views.discard(page)
            if not self._views:
                self._supervisor.forget(self._push)
                self._refresh()  # A later view must not find a last frame that says busy.

    def _pin_free(self, reports: Sequence[Report]) -> Reply:
        result = self._machine.choices.pin_free(None, Request(), reports, on_restart=False, click=True)
        if isinstance(result, Shortage):
            raise PinError(result.message)
        return result.reply

    def _free(self, reports: Sequence[Report]) -> Reply:
        if self._machine.simulated:
            return Reply(("Here, this would empty the cache and drop the last error's frames.",))
        from accel_widget.session.memory.release import release

        devices = [
            device for standing in self._machine.pins.standings(reports) for device in standing.devices
        ]
        return Reply((str(release(get_ipython(), devices, outputs=False)),))

    def _act(self, ticket: str, action: Callable[[Sequence[Report]], Reply]) -> None:
        """Every click gets an answer, or its button would stay pending."""
        try:
            reply = self._attempt(action)
            tone, text = "warning" if reply.warnings else "info", str(reply)
        except (Exception, KeyboardInterrupt) as error:
            log.swallowed()
            tone, text = "error", _what_went_wrong(error)
        if self._machine.simulated:
            text += "\nThis is a simulation: nothing real was changed."
        with self._lock:
            self._answer = {"id": printable(ticket), "tone": tone, "text": text}
            try:
                self._refresh()
            except Exception:
                log.swallowed()
                self._frame = {**self._frame, "answer": self._answer}

    def _attempt(self, action: Callable[[Sequence[Report]], Reply]) -> Reply:
        between_cells = contextlib.nullcontext if self._machine.simulated else session().hooks.between_cells
        with installation.explaining_changes(PinError):
            with between_cells():  # So that a refusal need not wait for the driver.
                self._supervisor.touch()
            reports = self._machine.survey(patient=True).reports
            with between_cells():
                reply = action(reports)
                with log.suppress(Exception):  # The click has taken effect, and its answer must say so.
                    self._machine.observe()
        return reply

    def _ipython_display_(self, **_: object) -> None:
        # Two outputs, because a front end that cannot draw a widget does not fall back to the HTML
        # beside it. The live view hides the snapshot.
        survey = self._machine.latest()
        view = self._build_view(self._machine.survey(wait_for_start=False) if survey.late else survey)
        hint = _HINT.format(when=time.strftime("%Y-%m-%d %H:%M %Z"))
        html = as_html(view, css_class=self._snapshot_class, hint=hint)
        display({"text/html": html, "text/plain": as_text(view)}, raw=True)
        if self.comm is not None and hasattr(get_ipython(), "kernel"):
            model = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
            # On Colab, the metadata turns on third-party widgets. ipywidgets 7 may lack the method.
            bundle = self._repr_mimebundle_() if hasattr(self, "_repr_mimebundle_") else None
            display({_WIDGET_VIEW: model, "text/plain": ""}, metadata=bundle[1] if bundle else {}, raw=True)


class DemoWidget(AccelWidget):
    def __init__(self, machine: DemoMachine) -> None:
        self._demo = machine
        super().__init__()

    def _find_machine(self) -> Machine:
        now, interval = time.time(), self._supervisor.interval
        for step in range(history.LENGTH, 0, -1):
            past = self._demo.at(now - step * interval)
            loads = {device.id: device.utilization for report in past.reports for device in report.devices}
            self._history.add(past.time, interval, loads)
        return self._demo


def _what_went_wrong(error: BaseException) -> str:
    if isinstance(error, PinError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "The click was interrupted."
    return printable(f"The click failed: {type(error).__name__}: {error}")


def close_all() -> None:
    for widget in list(AccelWidget._open):
        widget.close()
