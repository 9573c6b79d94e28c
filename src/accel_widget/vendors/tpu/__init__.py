"""Google TPU chips: read through sysfs and libtpu's metrics service, pinned by chip number."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from accel_widget.model import Device
from accel_widget.vendors.contract import Reader, Report, Simulation, Vendor
from accel_widget.vendors.tpu import started, sysfs
from accel_widget.vendors.tpu import visibility as rules

if TYPE_CHECKING:
    from accel_widget.software.torch_build import TorchBuild
    from accel_widget.vendors.verification import Verification


class Tpu(Vendor):
    name = "tpu"
    title = "TPU"
    runtime_name = "The XLA runtime"
    torch_type = "xla"
    xla_type = "TPU"
    variables = rules.VARIABLES
    settings = ("tpu_metrics_port",)

    visibility = staticmethod(rules.visibility)
    plan = staticmethod(rules.plan)
    smallest_pin = staticmethod(rules.smallest_pin)
    identify = staticmethod(rules.identify)
    torch_names = staticmethod(rules.torch_names)
    runtime = staticmethod(started.runtime)

    def present(self) -> bool:
        return bool(sysfs.chips())

    def reader(self) -> Reader:
        from accel_widget.vendors.tpu.read import TpuReader

        return TpuReader()

    def in_runtime_order(self, chosen: Sequence[Device], report: Report) -> Sequence[Device]:
        return sorted(chosen, key=lambda device: device.index)

    def works_with(self, torch: TorchBuild) -> bool:
        from accel_widget.software import packages, xla

        found = xla.installed()
        # torch-xla declares no dependency on torch, yet imports only beside the same minor version.
        if found is None or found.release != packages.release(torch.version)[:2]:
            return False
        return found.libtpu or "TPU_LIBRARY_PATH" in os.environ

    def verification(self) -> Verification:
        from accel_widget.vendors.tpu.verification import TpuVerification

        return TpuVerification()

    def simulations(self) -> Mapping[str, Simulation]:
        from accel_widget.vendors.tpu import demo

        return {"tpu": demo.shared_host}
