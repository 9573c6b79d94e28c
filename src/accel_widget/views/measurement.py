"""What `measure()` gives."""

from __future__ import annotations

import os

from accel_widget.session.kernel import session
from accel_widget.usage.documents import Row, device_rows
from accel_widget.usage.figures import Usage
from accel_widget.usage.window import Window
from accel_widget.views.usage_line import usage_as_html, usage_as_text


class Measurement:
    """What a `with` block cost. Print it for the line that `%%accel` shows."""

    def __init__(self) -> None:
        self._window: Window | None = None
        self._usage: Usage | None = None
        self._pid = 0

    def __enter__(self) -> Measurement:
        if self._window is not None:
            raise RuntimeError("This measurement is running already. Call measure() again for one within it.")
        self._usage, self._pid = None, os.getpid()
        self._window = session().meter.begin()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        window, self._window = self._window, None
        if window is not None and os.getpid() == self._pid:  # A forked child leaves the block too.
            self._usage = session().meter.end(window, error)

    @property
    def devices(self) -> list[Row]:
        """A row for each accelerator that the block used, then the host's, as in `history().cells`."""
        if self._usage is None:
            raise RuntimeError("The figures are ready once the `with measure()` block has ended.")
        return device_rows(self._usage)

    def __repr__(self) -> str:
        return usage_as_text(self._usage) if self._usage else "<a measurement that has not ended>"

    def _repr_html_(self) -> str | None:
        return usage_as_html(self._usage) if self._usage else None
