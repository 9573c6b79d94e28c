"""The kernel half of a live view: frames out, and the page's requests for them in."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, ClassVar, Protocol

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display

from accel_widget import log
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import session
from accel_widget.session.marimo import follow_marimo
from accel_widget.text.host import has_visitors
from accel_widget.text.html import NO_MATH, as_html
from accel_widget.text.outside import printable
from accel_widget.text.reply import Block
from accel_widget.views.info import now
from accel_widget.widget.frames import TimelineFeed, as_json

_STATIC = Path(__file__).parent / "static"
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# The status bar's plugin comes with the server's release, and draws only frames of its own format.
# Raise this, and FORMAT in js/lab/listener.ts, when a field of js/link/frame.ts goes, changes its meaning or
# becomes needed.
_FRAME_FORMAT = 1
# A view that polls misses fewer frames than this, unless a cell runs.
_MOST_EARLIER_NEWS = 8
# By cell: which run of it was the last, and the widgets that this run showed.
_shown: dict[str, tuple[object, list[LiveWidget]]] = {}

_AGE_SCRIPT = (Path(__file__).parent / "static/age.js").read_text(encoding="utf-8").strip()
# Run during another cell, this cell would only wait behind it, with its output cleared.
_DURING_A_CELL = "If a cell is running, the live cards return when it ends."
_MEANWHILE = "Until then, click the gauge in the status bar (in Notebook 7, the menu bar)"
_OTHERWISE = "If no cell is running, run this one."
_IF_NEVER_LIVE = (
    "<details><summary>If running the cell shows no cards</summary>If you have just installed accel_widget, "
    "reload the page first. If the cards still do not show, run this in the Jupyter server's environment, "
    "and reload again:<br><code>pip install anywidget</code></details>"
)
# An output in JupyterLab and in nbclassic, and what marks one as a widget's.
_OUTPUTS = {".jp-OutputArea-child": ".jp-OutputArea-output.lm-Panel", ".output_area": ".jupyter-widgets-view"}


class FrameSource(Protocol):
    view_json: str
    timeline: TimelineFeed

    def next(self) -> dict[str, Any]:
        """Brings `view_json` up to date too."""


class LiveWidget(anywidget.AnyWidget):
    """What the cards of this machine and those of a cluster share."""

    _esm = (_STATIC / "widget.js").read_text(encoding="utf-8")
    _css = (_STATIC / "widget.css").read_text(encoding="utf-8")
    # These three are JSON text, because ipywidgets would search every value of a dict for binary data.
    _view = traitlets.Unicode().tag(sync=True)
    _frame = traitlets.Unicode().tag(sync=True)
    # Made only when it is sent: as the widget opens, when a page reloads, and when a page has missed news.
    _timeline = traitlets.Unicode(read_only=True).tag(
        sync=True, to_json=lambda _, widget: as_json(widget._frames.timeline.whole())
    )
    # Sent by the cell hooks, to a view that may not hear the reader thread.
    _busy = traitlets.Bool().tag(sync=True)

    _open: ClassVar[set[LiveWidget]] = set()

    _is_simulated = False

    def __init__(self, **kwargs: Any) -> None:
        self._supervisor = session().supervisor
        self._lock = threading.RLock()
        self._views: set[str] = set()
        self._is_cleared = False
        self._answer: dict[str, Any] | None = None
        # What only the reader thread has sent, since some hosts drop that.
        self._pushed_news: deque[object] = deque(maxlen=_MOST_EARLIER_NEWS)
        self._is_view_pushed = False
        shell = get_ipython()
        self._has_shell = shell is not None
        if shell:
            hooks_of(session()).attach(shell, probes={})  # The first reading starts them.
        else:
            session().settings.read_environment()  # With no %config, this is how a setting is changed.
            follow_marimo(session())
        self._frames, first = self._first_frame()
        frame = self._with_status(first, pushed=False)
        super().__init__(_view=self._frames.view_json, _frame=frame, _busy=self._supervisor.busy, **kwargs)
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

    def _first_frame(self) -> tuple[FrameSource, dict[str, Any]]:
        raise NotImplementedError

    def _ipython_display_(self, **_: object) -> None:
        raise NotImplementedError

    def close(self) -> None:
        if self in self._open:
            self._open.discard(self)
            self._stop_listening()
            self._tell_of_cells(False)
            if self._own_layout is not None:
                self._own_layout.close()
        super().close()

    def _listen(self) -> None:
        self._supervisor.listen(self._push, hardware=not self._is_simulated)

    def _stop_listening(self) -> None:
        self._supervisor.forget(self._push)

    def _tell_of_cells(self, is_needed: bool) -> None:
        if is_needed:
            hooks_of(session()).listeners.add(self._on_cell)
            self._on_cell(self._supervisor.busy)
        else:
            hooks_of(session()).listeners.discard(self._on_cell)

    def _on_cell(self, busy: bool) -> None:
        self._busy = busy

    def _with_status(self, frame: dict[str, Any], *, pushed: bool) -> str:
        supervisor = self._supervisor
        status = {
            "format": _FRAME_FORMAT,
            "cleared": self._is_cleared,
            "interval": supervisor.interval,
            "pauseAfter": session().settings.pause_after,
            "recording": self._is_simulated or session().settings.record,
            "busy": supervisor.busy,
            "paused": supervisor.paused,
            "pushed": pushed,
            "snapshotClass": self._snapshot_class,
            "answer": self._answer,
        }
        return as_json(frame | status)

    @property
    def _snapshot_class(self) -> str:
        return f"accel-snapshot-{id(self):x}"

    def _refresh(self, *, pushed: bool = False) -> None:
        with self._lock:
            frame, view = self._frames.next(), self._frames.view_json
            if view != self._view:
                self._view, self._is_view_pushed = view, pushed
            if pushed:
                self._pushed_news.append(frame["news"])
            else:
                if self._is_view_pushed:
                    self.send_state("_view")
                frame["earlierNews"], self._is_view_pushed = list(self._pushed_news), False
                self._pushed_news.clear()
            self._frame = self._with_status(frame, pushed=pushed)

    def _push(self) -> None:
        # marimo closes the channel of a cell that runs again, and does not tell the widget.
        if not self._has_shell and getattr(self.comm, "_closed", False):
            self.close()
        else:
            self._refresh(pushed=True)

    def _on_request(self, _widget: object, request: object, _buffers: object) -> None:
        with log.suppress(Exception):  # Nobody would see the traceback, or it would land under some cell.
            self._serve(request)

    def _serve(self, request: object) -> None:
        match request:
            case {"kind": "views", "page": str(page), "open": bool(is_open), **rest}:
                self._count_page(page, is_open)
                self._tell_of_cells(is_open and rest.get("hears") is not True)
            case {"kind": "poll"}:
                self._tell_of_cells(True)
                self._refresh()
            case {"kind": "resend"}:
                with self._lock:
                    self.send_state(["_view", "_timeline"])
            case {"kind": "wake"}:
                self._is_cleared = False
                self._listen()
                self._supervisor.touch()

    def _count_page(self, page: str, is_open: bool) -> None:
        """Stop the frames of a widget whose output was cleared. A page that reloads says no goodbye."""
        if is_open:
            self._views.add(page)
            self._is_cleared = False
            self._listen()
            if not self._supervisor.paused:
                self._supervisor.touch()
        else:
            self._views.discard(page)
            if not self._views:
                self._is_cleared = True
                self._stop_listening()
                self._refresh()  # A later view must not find a last frame that says busy.

    def _display_after(self, snapshot: Mapping[str, str]) -> None:
        """Two outputs, since a front end that cannot draw a widget does not fall back to the HTML beside it.

        The live view hides the snapshot.
        """
        display(snapshot, raw=True)
        if self.comm is not None and hasattr(get_ipython(), "kernel"):
            model = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
            # On Colab, the metadata turns on third-party widgets. ipywidgets 7 may lack the method.
            bundle = self._repr_mimebundle_() if hasattr(self, "_repr_mimebundle_") else None
            display({_WIDGET_VIEW: model, "text/plain": ""}, metadata=bundle[1] if bundle else {}, raw=True)


def show_in_cell(widget: LiveWidget) -> None:
    """Display a widget, and close what an earlier run of this cell showed."""
    widget._ipython_display_()  # display() skips this method in the terminal of IPython 7.
    shell: Any = get_ipython()
    if not hasattr(shell, "kernel"):
        widget.close()  # A terminal shows only the text.
        return
    request = shell.parent_header or {}
    cell = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code", "")
    run = request.get("header", {}).get("msg_id")
    last_run, widgets = _shown.get(cell, (run, []))
    while last_run != run and widgets:
        widgets.pop().close()
    _shown[cell] = run, [*widgets, widget]


def close_all() -> None:
    for widget in list(LiveWidget._open):
        widget.close()
    _shown.clear()


def fallback_html(blocks: Sequence[Block], css_class: str, *, is_local: bool = True) -> str:
    """The snapshot that stands in for the live cards: in a saved notebook, and until a page can draw them.

    A notebook that is not trusted loses the style and the script, but draws no widget either.
    """
    # The next output is the widget. Until it has cards, it says "Loading widget..." or "model not found".
    hiding = "".join(
        f"{output}:has(.{css_class})+{output}:has({widget}):not(:has(.accel)){{display:none}}"
        for output, widget in _OUTPUTS.items()
    )
    age = f'<accel-age time="{time.time():.0f}"></accel-age>'
    advice = _advice(is_local=is_local)
    notice = f"<p><b>Not live: a snapshot from {escape(now())}{age}.</b> {advice}</p>{_IF_NEVER_LIVE}"
    table = f'<div class="{NO_MATH} {css_class}">{notice}{as_html(blocks)}</div>'
    return f"{table}<style>{hiding}</style><script>{_AGE_SCRIPT}</script>"


def _advice(*, is_local: bool) -> str:
    if has_visitors():  # They have neither a status bar nor a terminal.
        return f"{_DURING_A_CELL} {_OTHERWISE}"
    if not is_local:
        return f"{_DURING_A_CELL} {_MEANWHILE}. {_OTHERWISE}"
    command = escape(printable(f"{_python_for_a_terminal()} -m accel_widget watch"))
    in_a_terminal = f"run this in a terminal:<br><code>{command}</code>"
    return f"{_DURING_A_CELL} {_MEANWHILE}, or {in_a_terminal}<br>{_OTHERWISE}"


def _python_for_a_terminal() -> str:
    """Jupyter's terminal may lack the kernel's environment on its PATH.

    The snapshot is saved with the notebook, so the home folder, which names the user, becomes ~.
    """
    if os.name == "nt":
        return subprocess.list2cmdline([sys.executable])
    home = os.path.expanduser("~").rstrip("/")
    if home and sys.executable.startswith(f"{home}/"):
        return "~/" + shlex.quote(sys.executable.removeprefix(f"{home}/"))
    return shlex.quote(sys.executable)
