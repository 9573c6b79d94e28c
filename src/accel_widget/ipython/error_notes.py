"""A short note under a cell that failed for want of a device or of memory. The doctor is told too."""

from __future__ import annotations

import os
import sys
from typing import Any

from IPython.display import display

from accel_widget import log
from accel_widget.doctor import errors
from accel_widget.failures import launcher_command, past_errors
from accel_widget.failures.note import Note, Surroundings
from accel_widget.failures.past_cells import Cell, Failure, past_cells
from accel_widget.frameworks.contract import ASK_THE_DOCTOR, Pool
from accel_widget.model import PinError
from accel_widget.session.hooks import hooks_of, is_inside_cell
from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.text.html import note_as_html
from accel_widget.text.outside import outside
from accel_widget.usage.cell_name import cell_name, cell_title

_EXIT_CODE = "_exit_code"
# Seconds for which a note waits for a driver.
_LONGEST_WAIT = 1.0
_LATE = "The driver was slow to answer, so any figures from it are old or missing."
_NOT_READ = Note("This is a device error, and the machine could not be read.", (), (ASK_THE_DOCTOR,))


class _EarlierExitCode(int):
    """Stands in `_exit_code` during a cell with a launcher, until IPython stores a new code.

    IPython gives no other sign that a `!` command ran, and a new code can equal the old one.
    """


class _ReadOnce:
    """Reads the machine once, and only for an error that needs it."""

    machine: MachineState | None = None

    def __call__(self) -> MachineState:
        if self.machine is None:
            self.machine = session().refresh(within=_LONGEST_WAIT)
        return self.machine


def _last_shown() -> object:
    return getattr(sys, "last_value", None)


def _cell_of(result: Any) -> Cell:
    info = result.info
    count = result.execution_count if info.store_history else None
    number = "" if count is None else f" [{count}]"
    code = cell_title(None, cell_name(info.raw_cell))
    title = f"cell{number} {outside(code)}" if code else f"cell{number}"
    return Cell(title, info.raw_cell, getattr(info, "cell_id", None))


def _ever_allocated(pool: Pool) -> int:
    if pool.counters.added_tensors is None:
        return pool.tensors
    return pool.counters.added_tensors


class _CellWatcher:
    """Notices the cell that starts a runtime, and the cell that shows the last error to be over."""

    def __init__(self) -> None:
        # The frameworks' totals at the end of the last cell.
        self._allocated = self._refusals = 0
        # Whether an allocation failed in the last cell. cuDNN swallows that, and tries another plan.
        self.had_a_refusal = False

    def begin(self) -> None:
        """People often load the extension because a cell has just failed."""
        past = past_cells()
        past.starts.update(dict.fromkeys(self._newly_started()))
        if not past.are_watched:
            past.are_watched = True
            past_errors.remember_last_shown(past)

    def end_cell(self, result: Any, *, has_failed: bool) -> None:
        pools = session().frameworks.pools(busy=False).values()
        allocated = sum(map(_ever_allocated, pools))
        refusals = sum(pool.counters.failures or 0 for pool in pools)
        new_bytes = max(allocated - self._allocated, 0)
        self.had_a_refusal = refusals > self._refusals
        self._allocated, self._refusals = allocated, refusals
        past = past_cells()
        for vendor in self._newly_started():
            past.starts[vendor] = _cell_of(result)
        if has_failed or past.last_error is None:
            return
        cell_id = getattr(result.info, "cell_id", None)
        if past_errors.is_ended_by(past.last_error, result.info.raw_cell, cell_id, new_bytes):
            past.last_error = None

    def _newly_started(self) -> list[str]:
        started = filter(session().pins.active.has_started, session().supervisor.vendors)
        return [vendor for vendor in started if vendor not in past_cells().starts]


class ErrorNotes:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._pid = os.getpid()
        self._hooks = hooks_of(session())
        self._attached = False
        self._watcher = _CellWatcher()
        self._command: str | None = None
        # Errors are known by id, since a reference would keep their frames alive.
        self._explained: int | None = None
        self._last_shown = id(_last_shown())

    def attach(self) -> None:
        if not self._attached:
            self._hooks.before_cell.append(self._before_cell)
            self._hooks.after_cell.append(self._after_cell)
            self._attached = True
            with log.suppress(Exception):
                self._watcher.begin()

    def detach(self) -> None:
        if self._attached:
            self._hooks.before_cell.remove(self._before_cell)
            self._hooks.after_cell.remove(self._after_cell)
            self._attached = False
            self._new_exit_code()

    def _before_cell(self, info: Any = None) -> None:
        self._command = self._explained = None
        self._last_shown = id(_last_shown())
        with log.suppress(Exception):  # A fault of ours must not show under the user's cell.
            if session().settings.explain_errors:
                self._command = launcher_command.last_command(info.raw_cell)
            namespace = self._shell.user_ns
            if self._command and type(namespace.get(_EXIT_CODE)) is int:
                namespace[_EXIT_CODE] = _EarlierExitCode(namespace[_EXIT_CODE])
            past_errors.remember_waiting_errors(past_cells())

    def _after_cell(self, result: Any = None) -> None:
        with log.suppress(Exception):
            command, self._command = self._command, None
            code = self._new_exit_code()
            if os.getpid() != self._pid or result is None:
                return
            error = result.error_in_exec
            if error is None and result.success and id(_last_shown()) != self._last_shown:
                error = _last_shown()  # %run, and %time in older IPython, show an error and carry on.
            read_machine = _ReadOnce()
            if not is_inside_cell():  # A cell within a cell passes its error up.
                self._watcher.end_cell(
                    result, has_failed=error is not None or not result.success or bool(code and command)
                )
            if isinstance(error, Exception) and not isinstance(error, PinError):  # That says all there is.
                self._after_error(error, result, read_machine)
            elif error is None and command and code:
                from accel_widget.failures.choice import about_command

                self._say(about_command(command, code, read_machine, self._surroundings()), read_machine)

    def _after_error(self, error: Exception, result: Any, read_machine: _ReadOnce) -> None:
        try:
            errors.table()
        except (OSError, ImportError):  # This kernel has no descriptor left to import it with.
            past_cells().waiting_errors.append((error, _cell_of(result)))
            raise
        past_errors.remember_waiting_errors(past_cells())
        failure = past_errors.failure_of(error, _cell_of(result))
        try:
            if session().settings.explain_errors and id(error) != self._explained:
                self._explained = id(error)
                self._say(self._about_error(error, failure, read_machine), read_machine)
        finally:
            if not is_inside_cell():
                # With the notes off, no cell waits for a driver.
                read = read_machine if session().settings.explain_errors else session().last_state
                past_errors.remember(past_cells(), error, failure, read)

    def _about_error(self, error: Exception, failure: Failure, read_machine: _ReadOnce) -> Note | None:
        try:
            from accel_widget.failures.choice import about_error  # Not until a cell has failed.

            return about_error(
                error, failure, read_machine, self._surroundings(), had_a_refusal=self._watcher.had_a_refusal
            )
        except Exception:  # As when this kernel has no descriptor left for a module or a probe.
            log.swallowed()
            return _NOT_READ if errors.device_error(failure.text) else None

    def _say(self, note: Note | None, read_machine: _ReadOnce) -> None:
        if note is None:
            return
        if read_machine.machine and read_machine.machine.probes.late:
            advice = (item for item in note.advice if item != ASK_THE_DOCTOR)
            note = note._replace(advice=(*advice, ASK_THE_DOCTOR.after(_LATE)))
        display({"text/html": note_as_html(note.paragraphs()), "text/plain": str(note)}, raw=True)

    def _surroundings(self) -> Surroundings:
        return Surroundings(self._shell, session().recorder, session().others)

    def _new_exit_code(self) -> int | None:
        """None if it is an earlier cell's, which becomes a plain int again."""
        namespace = self._shell.user_ns
        code = namespace.get(_EXIT_CODE)
        if type(code) is _EarlierExitCode:
            namespace[_EXIT_CODE] = int(code)
        return code if type(code) is int else None
