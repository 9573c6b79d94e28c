"""AWS Inferentia and Trainium devices: read through sysfs, pinned as a range of cores."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.model import Device
from accel_widget.software import packages
from accel_widget.vendors import descriptors
from accel_widget.vendors.contract import Reader, Report, Runtime, Simulation, Vendor
from accel_widget.vendors.neuron import cores, pinning, sysfs
from accel_widget.vendors.neuron import visibility as rules

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification

_FRAMEWORKS = ("libneuronxla", "torch_neuronx", "torch_neuron")


class Neuron(Vendor):
    name = "neuron"
    title = "Neuron"
    runtime_name = "The Neuron runtime"
    torch_type = "xla"
    xla_type = "NEURON"
    variables = (cores.RANGE, cores.COUNT, *cores.GROUPING)
    layout_variables = cores.GROUPING

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(pinning.plan)
    torch_names = staticmethod(rules.torch_names)

    def present(self) -> bool:
        return bool(sysfs.folders() or sysfs.nodes() or sysfs.devices_on_bus())

    def reader(self) -> Reader:
        from accel_widget.vendors.neuron.read import NeuronReader

        return NeuronReader()

    def runtime(self) -> Runtime:
        # The runtime reserves its cores as it starts, and holds their devices' nodes from then on.
        if nodes := descriptors.own_nodes(sysfs.NODES):
            return Runtime("started", nodes)
        return Runtime("loaded" if any(name in sys.modules for name in _FRAMEWORKS) else "absent")

    def identify(self, identities: Sequence[str], report: Report) -> tuple[str, ...] | None:
        ids = tuple(r.device.id for r in report.readings if r.extra.get("node") in identities)
        return ids if len(ids) == len(identities) else None

    def smallest_pin(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        """The runtime takes one unbroken range."""
        indices = [device.index for device in chosen]
        return [device for device in report.devices if min(indices) <= device.index <= max(indices)]

    def in_runtime_order(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        return sorted(chosen, key=lambda device: device.index)

    def works_with(self, torch: TorchBuild) -> bool:
        return all(packages.distribution(name) is not None for name in ("torch-xla", "libneuronxla"))

    def verification(self) -> Verification:
        from accel_widget.vendors.neuron.verification import NeuronVerification

        return NeuronVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.neuron import demo

        return {"neuron": demo.shared_host}
