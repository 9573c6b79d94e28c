"""For `verify`: nothing is run, since tpu-info, torch-xla and JAX all load libtpu."""

from __future__ import annotations

from accel_widget.vendors.verification import Verification


class TpuVerification(Verification):
    obstacle = "Starting a TPU takes libtpu, which calls the cloud's metadata service."
    why_no_tool = "tpu-info loads libtpu, which can call the cloud's metadata service."


VERIFICATION = TpuVerification
