"""Tells a notebook, once, why its last kernel died."""

from __future__ import annotations

from accel_widget import log
from accel_widget.runs.own import LastRunSearch, own_keys
from accel_widget.session.kernel import session

# Seconds. If the disk takes longer, the notice comes with a later cell.
_LONGEST_WAIT = 0.5


class DeathNotice:
    def __init__(self) -> None:
        self._search: LastRunSearch | None = None
        self._is_settled = False

    def __call__(self) -> None:
        if self._is_settled or not session().settings.record:
            return
        with log.suppress(Exception):  # A fault of ours must not show under the user's cell.
            if self._search is None:
                self._search = LastRunSearch(session().run, own_keys())
                self._search.is_done(_LONGEST_WAIT)
            self._is_settled = self._search.is_done(0)
            if self._is_settled and self._search.path:
                from accel_widget.commands.output import show
                from accel_widget.failures.last_kernel import tell_once

                if notice := tell_once(self._search.path):
                    show([notice])
