"""For `verify`: nothing is run, since tpu-info, torch-xla and JAX all load libtpu."""

from __future__ import annotations

from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import Listing, SkippedError, Verification


class TpuVerification(Verification):
    obstacle = "Starting a TPU takes libtpu, which calls the cloud's metadata service."

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        raise SkippedError("tpu-info loads libtpu, which can call the cloud's metadata service.")
