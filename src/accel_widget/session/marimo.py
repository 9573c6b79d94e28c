"""Tells the session whether a cell of marimo's is running, as hooks.py does for IPython.

marimo has no public way to know. Where its private one has changed, every cell looks like idle time.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from accel_widget import log
from accel_widget.session.kernel import Session


class MarimoCells:
    def __init__(self, session: Session) -> None:
        self._session, self._supervisor = session, session.supervisor
        # Under `marimo run`, each visitor has a kernel in this one process.
        self._kernels: weakref.WeakSet[Any] = weakref.WeakSet()

    def follow(self, kernel: Any) -> None:
        # The run that is under way has copied its hooks already, so the reader thread looks too.
        self._supervisor.listen(self._poll_cells, hardware=False)
        if kernel not in self._kernels:
            self._kernels.add(kernel)
            kernel._hooks.add_pre_execution(self._poll_cells)
            kernel._hooks.add_on_finish(self._poll_cells)
        self._poll_cells()

    def _poll_cells(self, *_: object) -> None:
        with log.suppress(Exception):  # A fault of ours must not show under the user's cell.
            cells = [cell for kernel in list(self._kernels) for cell in list(kernel.graph.cells.values())]
            busy = any(cell.runtime_state == "running" for cell in cells)
            if busy != self._supervisor.busy:
                self._session.changes += 1
                self._supervisor.touch(busy=busy)


_cells_of = functools.cache(MarimoCells)


def follow_marimo(session: Session) -> None:
    """It does nothing outside a cell of marimo's."""
    if context := sys.modules.get("marimo._runtime.context"):
        with log.suppress(Exception):
            _cells_of(session).follow(context.get_context()._kernel)
