"""What the session does as the extension loads, and around each cell.

An Interrupt can land in one of our hooks. IPython prints whatever a hook raises and carries on, and Run All
stops only at a cell that fails, so the cell is made to fail.
"""

from __future__ import annotations

import ast
import contextlib
import contextvars
import functools
import inspect
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from traitlets import TraitError

from accel_widget import interrupts, log
from accel_widget.frameworks.contract import Pool
from accel_widget.model import Finding, PinError
from accel_widget.pinning.restore import restore
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.attribution import has_framework
from accel_widget.session.config import Accel
from accel_widget.session.kernel import Session
from accel_widget.session.meter import SAME_MOMENT
from accel_widget.text.reply import Reply
from accel_widget.usage.cell_name import is_measured, turns_recording_off
from accel_widget.usage.figures import Shortage, Usage
from accel_widget.usage.window import Window
from accel_widget.vendors.readings import DriverReport

_SHELL = "IPython.core.interactiveshell"
_Hook = Callable[[Any], None]


class Hooks:
    def __init__(self, session: Session) -> None:
        self._session = session
        # Told on the main thread, around each cell, whether one is running.
        self.listeners: set[Callable[[bool], None]] = set()
        self.show_usage: Callable[[Usage], None] = lambda usage: None
        # Called before this kernel's run starts, and before each cell that the user sees.
        self.tell_of_last_kernel: Callable[[], None] = lambda: None
        # Called in turn around each cell, with IPython's `info` and `result`. A front end adds its own.
        self.before_cell: list[Callable[[Any], None]] = [self._before_cell]
        self.after_cell: list[Callable[[Any], None]] = [self._after_cell]
        self._cells = CellRecording(session)
        self._shell: Any = None
        self._events: CellEvents | None = None
        self._config = Accel(session.settings)
        self._pid = os.getpid()  # A forked process that runs a cell has a session of its own.
        self._ended_at = -math.inf  # Of the last cell.
        self._may_restore = True
        self._unsaid: Reply | None = None
        self._checked: object = []
        self._broken: list[Finding] = []
        self._cell_may_begin = threading.RLock()

    @interrupts.held
    def attach(self, shell: Any, probes: EarlyProbes) -> None:
        if self._shell is shell:
            self._session.adopt(probes)
            return
        self.detach()
        try:
            self._config.update_config(shell.config)
        except TraitError as error:
            log.swallowed()
            warnings.warn(f"accel_widget ignores a setting: {error}", stacklevel=2)
        self._shell = shell
        shell.configurables.append(self._config)
        self._events = CellEvents(shell, self.before_cell, self.after_cell)
        self._events.register()
        self._session.recorder.has_cells = True
        if self._session.settings.record:
            self._session.run.reopen()
        self._session.adopt(probes)
        shell.observe(self._on_exit, "exit_now")
        if is_inside_cell():
            self.tell_of_last_kernel()
        # The cell that is running now, if any, began before the hooks were there.
        self._on_cell(busy=is_inside_cell())
        with log.suppress(Exception):
            self._cells.attach(shell, is_running=is_inside_cell())
        self._restore()
        if is_inside_cell():
            self._say()

    @interrupts.held
    def detach(self) -> None:
        if self._events is not None:
            self._events.unregister()
            self._shell.unobserve(self._on_exit, "exit_now")
            self._shell.configurables.remove(self._config)
            self._shell = self._events = None
        self._cells.end(None, None)
        self._session.recorder.has_cells = False
        self._session.attribution.resume()
        self._session.supervisor.stop()
        self._session.supervisor.busy = False
        self._session.run.close(is_final=True)

    def _on_exit(self, _change: object) -> None:
        """ipykernel's control thread tells of a shutdown or a restart, even while a cell runs."""
        if self._shell.exit_now:
            self._session.run.close(is_final=True)

    def require_idle(self) -> None:
        """A click that comes over a subshell, or during an `await`, can find a cell running."""
        if self._session.supervisor.busy:
            raise PinError("A cell is running, so nothing was changed. Click again once it has ended.")

    @contextlib.contextmanager
    def between_cells(self) -> Iterator[None]:
        with self._cell_may_begin:
            self.require_idle()
            yield

    def _restore(self) -> None:
        store = self._session.pins.store
        if not self._may_restore or not store.is_lasting:
            return
        reply = Reply(())
        if store.open().saved:
            reports = self._session.supervisor.read(wait_for_hung_driver=True).reports
            reply = restore(self._session.pins, reports)
            self._session.update_software(reports)
        # Only now: after an Interrupt of that wait, the next cell tries again.
        self._may_restore, self._unsaid = False, Reply(reply.lines, reply.warnings + store.take_warnings())

    def _restore_awaited(self) -> None:
        """A saved pin whose device was away. This cell may be the one that starts the runtime."""
        reports = self._session.supervisor.read(retry=True).reports
        reply = restore(self._session.pins, reports)
        if reply.lines:
            self._session.update_software(reports)
        earlier = self._unsaid or Reply(())
        self._unsaid = Reply(earlier.lines + reply.lines, earlier.warnings + reply.warnings)

    def _say(self) -> None:
        """An extension that loads with the kernel has no cell to print in, until the first one runs."""
        reply, self._unsaid = self._unsaid, None
        if reply and reply.lines:
            print(Reply(reply.lines))
        if reply and reply.warnings:
            print(Reply((), reply.warnings), file=sys.stderr)

    def _before_cell(self, info: object = None) -> None:
        if os.getpid() != self._pid:
            return
        with self._cell_may_begin:
            self._on_cell(busy=True)
        if self._session.pins.saved.awaited and not self._may_restore:
            with log.suppress(Exception):
                self._restore_awaited()
        # VS Code first runs cells of its own, whose output nobody sees, and one of them names the notebook.
        if self._may_restore or self._unsaid:
            with log.suppress(Exception):
                self._restore()
                if getattr(info, "store_history", True):
                    self._may_restore = False
                    self._say()
        if not is_inside_cell():  # %run and %%capture run cells within a cell.
            if getattr(info, "store_history", True):
                self.tell_of_last_kernel()
            with log.suppress(Exception):
                self._cells.begin(info)

    def _after_cell(self, result: object = None) -> None:
        self._on_cell(busy=is_inside_cell(), result=result)
        interrupts.check()  # Or else an Interrupt that came during this hook would end the next one.

    def _on_cell(self, *, busy: bool, result: object = None) -> None:
        if os.getpid() != self._pid:
            return
        supervisor, pools = self._session.supervisor, None
        with log.suppress(Exception):  # A fault of ours must not show under the user's cell.
            try:
                if busy:
                    self._session.attribution.resume()
                if not busy or time.monotonic() - self._ended_at > SAME_MOMENT:
                    self._session.pins.active.watch_runtimes(supervisor.vendors)
                if not busy:
                    self._ended_at, reports = time.monotonic(), supervisor.reports
                    self._check_pins(reports)
                    pools = self._ask_frameworks(reports)
                    if pools is not None:
                        self._session.attribution.rest()
            finally:
                self._session.changes += 1
                try:
                    if not busy and (usage := self._cells.end(result, pools)):
                        self.show_usage(usage)
                    if not self._session.settings.record:
                        self._session.run.close(is_final=False)
                finally:  # Interrupt, in the wait for a sample, must not leave the kernel looking busy.
                    supervisor.touch(busy=busy)
                    for listener in list(self.listeners):
                        listener(busy)

    def _ask_frameworks(self, reports: Sequence[DriverReport]) -> Mapping[str, Pool] | None:
        frameworks = self._session.frameworks
        if frameworks.is_outdated:
            frameworks.update_findings(self._session.pins.active.states(reports))
        if not has_framework():
            return None
        return frameworks.update_figures(
            self._session.pins.active.states(reports), self._session.supervisor.vendors
        )

    def _check_pins(self, reports: Sequence[DriverReport]) -> None:
        """Speak up under the cell that undoes a pin, and withdraw a claim that no longer holds."""
        pins = self._session.pins
        pins.active.remember(reports)
        pins.store.put_back()
        if pins.store.own.restarted and pins.active.has_started_unpinned:
            pins.write_claims(reports)
        if (fingerprint := pins.active.fingerprint()) == self._checked:
            return
        self._checked = fingerprint
        broken = [
            f for state in pins.active.states(reports) for f in state.findings if f.code == "mask.pin-broken"
        ]
        if broken != self._broken:
            pins.write_claims(reports)
        for finding in broken:
            if finding not in self._broken:
                print(Reply((), (finding.with_advice,)), file=sys.stderr)
        self._broken = broken


@functools.cache
def hooks_of(session: Session) -> Hooks:
    return Hooks(session)


class CellRecording:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._shell: Any = None
        self._running: Window | None = None
        self._began_at = time.monotonic()
        # Versions of IPython count a cell before it runs or after. Between cells, they agree.
        self._next_count: int | None = None

    def attach(self, shell: Any, *, is_running: bool) -> None:
        self._shell = shell
        self._next_count = None if is_running else shell.execution_count
        if is_running and self._session.settings.record:
            text = shell.history_manager.input_hist_raw[-1]
            self._running = self._session.meter.begin_cell(None, text, None)
            self._announce(self._running, text, is_seen=True)

    def begin(self, info: Any) -> None:
        if self._is_another_threads():
            return
        self._began_at = time.monotonic()
        self.end(None, None)  # One whose end nobody told of.
        exact = is_measured(info.raw_cell)
        if not (exact or self._session.settings.record):
            self._session.recorder.end_quiet(time.monotonic())
        else:
            count = self._next_count if info.store_history else None
            cell_id = getattr(info, "cell_id", None)
            self._running = self._session.meter.begin_cell(count, info.raw_cell, cell_id, exact=exact)
            self._announce(self._running, info.raw_cell, is_seen=info.store_history)

    def _announce(self, window: Window, text: str, *, is_seen: bool) -> None:
        """`is_seen` is false for a cell of the front end's own."""
        window.warn = _warning_in_this_cell()
        if is_seen and self._session.settings.record and not (window.is_command or turns_recording_off(text)):
            self._session.run.open()
        self._session.recorder.announce(window)

    def end(self, result: Any, pools: Mapping[str, Pool] | None) -> Usage | None:
        """Returns the figures of a `%%accel` cell."""
        if self._is_another_threads():
            return None
        window, self._running = self._running, None
        if result is not None:
            self._next_count = self._shell.execution_count
            if isinstance(result.error_in_exec, KeyboardInterrupt):
                self._session.meter.end_blocks(self._began_at, result.error_in_exec)
        if window is None:
            if result is not None:
                self._session.recorder.begin_quiet(time.monotonic())
            return None
        if result is not None and result.info.store_history:
            window.cell = result.execution_count
        self._session.meter.end_cell(
            window, pools, result and (result.error_before_exec or result.error_in_exec)
        )
        self._session.recorder.announce(window)
        return self._session.meter.result(window) if window.was_asked_for and result is not None else None

    def _is_another_threads(self) -> bool:
        """A subshell can run a cell beside the notebook's."""
        return self._running is not None and self._running.thread != threading.get_ident()


def _warning_in_this_cell() -> Callable[[Shortage], None]:
    """ipykernel tells by the context where a thread's output goes, and the cell may redirect stderr."""
    context, stream = contextvars.copy_context(), sys.stderr

    def warn(shortage: Shortage) -> None:
        # A progress bar leaves its line open.
        context.run(stream.write, f"\naccel_widget: {shortage.headline}{shortage.rest}\n")

    return warn


class CellEvents:
    """Our one pair of IPython's hooks. Those `before` get its `info`, and those `after` its `result`."""

    def __init__(self, shell: Any, before: Sequence[_Hook], after: Sequence[_Hook]) -> None:
        self._shell, self._before, self._after = shell, before, after
        self._is_interrupted = False  # Until the outermost cell has failed for it.

    def register(self) -> None:
        self._shell.events.register("pre_run_cell", self._before_cell)
        self._shell.events.register("post_run_cell", self._after_cell)

    def unregister(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)

    def _before_cell(self, info: Any = None) -> None:
        try:
            _run([*self._before], info)
        except KeyboardInterrupt:
            log.swallowed()
            self._is_interrupted = True
            interrupt_coming_cell(self._shell)

    def _after_cell(self, result: Any = None) -> None:
        # Each step leaves the list as it runs, so that none is repeated after an Interrupt.
        due = [self._let_cells_run, *self._after]
        try:
            _run(due, result)
        except KeyboardInterrupt:
            log.swallowed()
            self._is_interrupted = True
        if self._is_interrupted:
            self._fail(due, result)

    def _let_cells_run(self, _result: Any) -> None:
        while _INTERRUPT in self._shell.ast_transformers:
            self._shell.ast_transformers.remove(_INTERRUPT)

    @interrupts.held
    def _fail(self, due: list[_Hook], result: Any) -> None:
        # %%capture and %run carry on after a cell of theirs that fails.
        self._is_interrupted = is_inside_cell()
        if result is not None and result.success:
            result.error_in_exec = KeyboardInterrupt()
            self._shell.last_execution_succeeded = False
            self._shell.showtraceback((KeyboardInterrupt, result.error_in_exec, None), exception_only=True)
        _run(due, result)  # An Interrupt that came before the hold has kept them from running.


@interrupts.held
def _run(due: list[_Hook], argument: Any) -> None:
    # The handler may be one that the cell has left behind, or ipykernel's for a cell that awaits.
    interrupts.raise_whatever_the_handler()
    while due:
        due.pop(0)(argument)


class _Interrupt(ast.NodeTransformer):
    """Makes a cell end at once, as it would have if Interrupt had come a moment later."""

    def visit(self, node: ast.AST) -> ast.AST:
        return ast.parse("raise KeyboardInterrupt")


_INTERRUPT = _Interrupt()


def interrupt_coming_cell(shell: Any) -> None:
    shell.ast_transformers.append(_INTERRUPT)


def is_inside_cell() -> bool:
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "run_code" and frame.f_globals.get("__name__") == _SHELL):
        frame = frame.f_back
    return frame is not None
