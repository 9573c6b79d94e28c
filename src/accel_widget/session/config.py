"""Makes the settings known to `%config`."""

from __future__ import annotations

import math
from typing import Any

from traitlets import Bool, Float, Int, TraitError, validate
from traitlets.config import Configurable

from accel_widget.session.settings import HIGHEST_PORT, LEAST, Settings


class Accel(Configurable):
    """Settings of accel_widget."""

    interval = Float(Settings.interval, min=LEAST["interval"], help="Seconds between samples.").tag(
        config=True
    )
    pause_after = Float(
        Settings.pause_after,
        min=LEAST["pause_after"],
        help="Idle seconds until the widget pauses; 0 is never.",
    ).tag(config=True)
    timeout = Float(
        Settings.timeout, min=LEAST["timeout"], help="Seconds to wait for a driver's answer."
    ).tag(config=True)
    explain_errors = Bool(
        Settings.explain_errors, help="Add a note under a cell that a device made fail."
    ).tag(config=True)
    record = Bool(Settings.record, help="Record what each cell costs.").tag(config=True)
    tpu_metrics_port = Int(
        Settings.tpu_metrics_port,
        min=LEAST["tpu_metrics_port"],
        max=HIGHEST_PORT,
        help="Loopback port of libtpu's metrics.",
    ).tag(config=True)

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        names = self.trait_names(config=True)
        for name in names:  # The environment may have set it.
            setattr(self, name, getattr(settings, name))
        self.observe(lambda change: setattr(settings, change.name, change.new), names)

    @validate("interval", "pause_after", "timeout")
    def _finite(self, proposal: Any) -> float:
        if not math.isfinite(proposal.value):
            raise TraitError(f"Accel.{proposal.trait.name} must be a finite number of seconds.")
        return float(proposal.value)
