"""`accel-widget` and `python -m accel_widget`. The probes start first, and commands.py does the rest."""

from __future__ import annotations

import gc
from collections.abc import Sequence

from accel_widget.probe.launch import early_probes


def main(argv: Sequence[str] | None = None) -> int:
    gc.disable()  # Imports make no garbage.
    with early_probes() as probes:
        from accel_widget.ui.commands import run

        gc.freeze()
        gc.enable()
        return run(argv, probes)
