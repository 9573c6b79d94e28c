"""Huawei Ascend NPUs: read through npu-smi, pinned by logical id."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.model import Device
from accel_widget.software import packages
from accel_widget.vendors import descriptors
from accel_widget.vendors.ascend import driver
from accel_widget.vendors.ascend import visibility as rules
from accel_widget.vendors.contract import Reader, Report, Runtime, Simulation, Vendor

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Ascend(Vendor):
    name = "ascend"
    title = "Ascend"
    runtime_name = "The Ascend runtime"
    torch_type = "npu"
    variables = (rules.MASK,)

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(rules.plan)

    def present(self) -> bool:
        return bool(driver.chip_nodes() or driver.on_bus() or driver.tool())

    def reader(self) -> Reader:
        from accel_widget.vendors.ascend.read import AscendReader

        return AscendReader()

    def runtime(self) -> Runtime:
        # is_initialized() only returns this flag. Looking in the dict runs no module's __getattr__.
        flagged = getattr(sys.modules.get("torch_npu.npu"), "__dict__", {}).get("_initialized") is True
        # The flag misses MindSpore, pyACL and torch_npu's own direct calls. CANN cannot read its mask
        # without asking the driver for the count, so an open node is the earliest sign of any of them.
        if flagged or descriptors.own_nodes(driver.NODES):
            return Runtime("started", settled=flagged)
        return Runtime("loaded" if "torch_npu" in sys.modules else "absent")

    def identify(self, identities: Sequence[str], report: Report) -> tuple[str, ...] | None:
        # All chips are reached through one shared node, so only the mask tells which a runtime has.
        return None

    def in_runtime_order(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        return sorted(chosen, key=lambda device: device.index)

    def works_with(self, torch: TorchBuild) -> bool:
        return packages.distribution("torch-npu") is not None

    def verification(self) -> Verification:
        from accel_widget.vendors.ascend.verification import AscendVerification

        return AscendVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.ascend import demo

        return {"ascend": demo.shared_host}
