"""Which torch suits a Neuron device."""

from __future__ import annotations

from accel_widget.frameworks.contract import KnownError
from accel_widget.vendors.software import Software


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


SOFTWARE = NeuronSoftware
