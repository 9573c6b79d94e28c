"""Why SYCL cannot start on GPUs that the driver lists."""

from __future__ import annotations

from accel_widget.frameworks.contract import KnownError
from accel_widget.model import Finding
from accel_widget.vendors.startup import Startup

_SIGNS = {
    # Source: pytorch/pytorch#149953.
    r"version .LIBUR_LOADER_[\d.]+. not found|libsycl\.so[.\d]*: undefined symbol": Finding(
        "intel.oneapi-clash",
        "error",
        "The libraries of two releases of oneAPI are mixed: the framework brings its own, and others "
        "come first on the loader's path.",
        "Start Jupyter from a shell in which oneAPI's setvars.sh has not been sourced.",
    ),
}


class IntelStartup(Startup):
    signs = _SIGNS
    errors = (
        KnownError("|".join(signs), "xpu"),
        KnownError(
            r"(?:UR|ZE)_RESULT_ERROR_DEVICE_LOST|SyclDeviceCreationError: Could not create",
            "xpu",
            causes=("mask.hides-all", "vendor", "mask.invalid"),
        ),
    )


STARTUP = IntelStartup
