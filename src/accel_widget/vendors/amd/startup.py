"""Why ROCm cannot start on GPUs that the driver lists."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from accel_widget.frameworks.contract import KnownError
from accel_widget.frameworks.torch_build import NO_DEVICE
from accel_widget.model import Finding
from accel_widget.text.advice import Advice, unset_variable
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.startup import Startup

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class AmdStartup(Startup):
    errors = (
        KnownError(r"HIP error: invalid device function", "cuda", causes=("amd.bad-override",)),
        KnownError(
            r"HIP error: the operation cannot be performed in the present state"
            r"|libamdhip64\.so[.\d]*: cannot open shared object",
            "cuda",
        ),
        KnownError(
            r"error from hipGetDeviceCount|HSA_STATUS_ERROR_OUT_OF_RESOURCES", "cuda", causes=NO_DEVICE
        ),
    )

    def check(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        """Source: ROCm/rocm-systems#5686."""
        if (value := environ.get(_OVERRIDE)) is None:
            return
        names = sorted({report.architecture(reading.device) or "" for reading in report.in_sight})
        # gfx90a is 9.0.10, and gfx1100 is 11.0.0.
        majors = {name.removeprefix("gfx")[:-2] for name in names}
        if not (version := re.fullmatch(r"\s*(\d+)\.\d+\.\d+", value)):
            problem = "is not a version such as 11.0.0"
        elif names and all(names) and version[1] not in majors:
            problem = f"is of another generation than this machine's {', '.join(names)}"
        else:
            return
        yield Finding(
            "amd.bad-override",
            "warning",
            f"{_OVERRIDE}={value!r} {problem}, so ROCm may find no GPU, or crash on it.",
            Advice(
                "Remove it where it is set, or run this first after a restart:", unset_variable(_OVERRIDE)
            ),
        )


STARTUP = AmdStartup
