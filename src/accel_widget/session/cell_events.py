"""Calls our hooks around each cell, so that an Interrupt which lands in one still stops Run All.

IPython prints whatever a hook raises and carries on, KeyboardInterrupt included. Run All stops only at a cell
that fails, so the cell is made to fail.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from accel_widget import interrupts, log

_SHELL = "IPython.core.interactiveshell"
_Hook = Callable[[Any], None]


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
