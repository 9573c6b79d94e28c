"""For `verify`: nothing is run, since Neuron's tool and runtime may both ask about the EC2 instance."""

from __future__ import annotations

from accel_widget.vendors.verification import Verification


class NeuronVerification(Verification):
    obstacle = "The Neuron runtime starts through torch-xla, which can call the cloud's metadata service."
    why_no_tool = "neuron-ls prints the instance's id, so it may call the cloud's metadata service."


VERIFICATION = NeuronVerification
