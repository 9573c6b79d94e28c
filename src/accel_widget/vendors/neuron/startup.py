"""Why the Neuron runtime cannot start on devices that the driver lists."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from accel_widget import system
from accel_widget.frameworks.contract import KnownError
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.host import the_kernel
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.startup import Startup

_HOME, _LIBRARY = "/opt/aws/neuron", "libnrt.so.1"
_NO_RUNTIME = Finding(
    "neuron.no-runtime",
    "error",
    f"The Neuron runtime, {_LIBRARY}, cannot be found. pip does not bring it.",
    "Install the system's packages aws-neuronx-runtime-lib and aws-neuronx-collectives, then restart "
    f"{the_kernel()}.",
)
_SIGNS = {
    # Source: aws-neuron/aws-neuron-sdk#655.
    r"is not compatible with the installed aws-neuronx?-dkms": Finding(
        "neuron.driver-mismatch",
        "error",
        "The Neuron runtime does not work with this version of the driver.",
        "Have the system's package aws-neuronx-dkms upgraded on the host, and reboot.",
    ),
    r"libnrt\.so[.\d]*: cannot open shared object": _NO_RUNTIME,
}


class NeuronStartup(Startup):
    signs = _SIGNS
    errors = (
        KnownError(
            "|".join([*signs, r"Neuron Runtime could not be initialized|\bNRT:nrt_init\b"]),
            "xla",
            causes=("vendor", "mask.invalid"),
        ),
    )

    def check(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        """Only beside Neuron's other system packages, since another layout may keep it anywhere."""
        home = system.path(_HOME)
        if not os.path.isdir(home) or os.path.exists(home / "lib" / _LIBRARY) or system.has_library(_LIBRARY):
            return
        if packages.distribution("libneuronxla"):
            yield replace(_NO_RUNTIME, severity="warning")


STARTUP = NeuronStartup
