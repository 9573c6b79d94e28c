"""Which torch suits a Neuron device, and why the runtime cannot start."""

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
from accel_widget.vendors.software import Software

_HOME, _LIBRARY = "/opt/aws/neuron", "libnrt.so.1"
_NO_RUNTIME = Finding(
    "neuron.no-runtime",
    "error",
    f"The Neuron runtime, {_LIBRARY}, cannot be found. pip does not bring it.",
    "Install the system's packages aws-neuronx-runtime-lib and aws-neuronx-collectives, then restart "
    f"{the_kernel()}.",
)
_START_SIGNS = {
    # Source: aws-neuron/aws-neuron-sdk#655.
    r"is not compatible with the installed aws-neuronx?-dkms": Finding(
        "neuron.driver-mismatch",
        "error",
        "The Neuron runtime does not work with this version of the driver.",
        "Have the system's package aws-neuronx-dkms upgraded on the host, and reboot.",
    ),
    r"libnrt\.so[.\d]*: cannot open shared object": _NO_RUNTIME,
}


class NeuronSoftware(Software):
    torch_needs = ("torch-xla", "libneuronxla")
    torch_fix = "Install torch-neuronx as the setup guide of AWS Neuron describes"
    preference = 5
    frameworks = ("torch-neuronx",)
    errors = (
        KnownError(r"Neuron ?Core\(s\) not available", "xla", "device taken"),
        # Sources: vllm-project/vllm#12443, aws-neuron/aws-neuron-samples#96.
        KnownError(
            r'status=4 message="?Allocation Failure|\bNRT_RESOURCE in nrt_',
            "xla",
            "maybe out of memory",
            fix="Each core has only its own share of the memory. Spread the model over more cores.",
        ),
    )
    start_signs = _START_SIGNS
    start_errors = (
        KnownError(
            "|".join([*start_signs, r"Neuron Runtime could not be initialized|\bNRT:nrt_init\b"]),
            "xla",
            causes=("vendor", "mask.invalid"),
        ),
    )

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        """Only beside Neuron's other system packages, since another layout may keep it anywhere."""
        home = system.path(_HOME)
        if not os.path.isdir(home) or os.path.exists(home / "lib" / _LIBRARY) or system.has_library(_LIBRARY):
            return
        if packages.distribution("libneuronxla"):
            yield replace(_NO_RUNTIME, severity="warning")


SOFTWARE = NeuronSoftware
