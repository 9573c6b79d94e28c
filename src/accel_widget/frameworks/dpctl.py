"""dpctl, the Python face of SYCL."""

from __future__ import annotations

from accel_widget.frameworks.checking import Build, Check
from accel_widget.frameworks.contract import Framework
from accel_widget.system import packages
from accel_widget.text.advice import pip, then_restart


def _installed() -> Build | None:
    return next((Build(found.name, found.version, ("XPU",)) for found in packages.matching("dpctl")), None)


FRAMEWORK = Framework(repair=then_restart("Reinstall it", pip("install", "--force-reinstall", "dpctl")))
CHECK = Check(
    "dpctl",
    "dpctl",
    _installed,
    find_device=lambda dpctl, hardware: bool(dpctl.get_devices(device_type="gpu")),
    severity="warning",  # SYCL does not support the older integrated GPUs.
)
