"""Intel Gaudi cards: read through sysfs and HLML or hl-smi, pinned by module id."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.software import packages
from accel_widget.vendors import descriptors, system
from accel_widget.vendors.contract import Mask, Reader, Report, Runtime, Simulation, Vendor
from accel_widget.vendors.gaudi import sysfs
from accel_widget.vendors.gaudi import visibility as rules

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Gaudi(Vendor):
    name = "gaudi"
    title = "Gaudi"
    runtime_name = "The Gaudi runtime"
    torch_type = "hpu"
    variables = (rules.MODULES, rules.MODULE)
    one_per_process = True

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(rules.plan)
    identify = staticmethod(rules.identify)

    def present(self) -> bool:
        return bool(
            sysfs.folders()
            or sysfs.cards_on_bus()
            or shutil.which("hl-smi")
            or os.path.exists(system.path("/usr/lib/habanalabs/libhlml.so"))
        )

    def reader(self) -> Reader:
        from accel_widget.vendors.gaudi.read import GaudiReader

        return GaudiReader()

    def runtime(self) -> Runtime:
        # Opening the compute node is the acquisition, and the variables are read just then.
        nodes = tuple(node for node in descriptors.own_nodes(sysfs.NODES) if not sysfs.is_foreign(node))
        return Runtime("started", nodes) if nodes else Runtime("absent")

    def works_with(self, torch: TorchBuild) -> bool:
        return packages.distribution("habana-torch-plugin") is not None

    def torch_names(self, visible: Sequence[str], mask: Mask, report: Report) -> Mapping[str, str]:
        # A process has one card, and an index in the name does not choose it.
        return dict.fromkeys(visible, self.torch_type)

    def verification(self) -> Verification:
        from accel_widget.vendors.gaudi.verification import GaudiVerification

        return GaudiVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.gaudi import demo

        return {"gaudi": demo.shared_host}
