"""For `verify`: hl-smi's figures, and a card through torch, since it is the bridge that reads the pin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accel_widget.vendors.gaudi import hlsmi
from accel_widget.vendors.gaudi.pinning import acquired_nodes
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import Listing, SkippedError, Verification, find_tool


class GaudiVerification(Verification):
    obstacle = None
    torch_plugins = ("habana_frameworks.torch.core",)

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        if find_tool("hl-smi") is None:
            raise SkippedError("hl-smi is not installed.")
        # Our reader turns to hl-smi where HLML is missing or fails, and only HLML gives a power limit.
        from_hlml = any(device.power_limit is not None for device in report.devices)
        return Listing("hl-smi", hlsmi.read(timeout), independent=from_hlml)

    def start(self, torch: Any) -> Sequence[str | None]:
        if torch is None:
            raise SkippedError("A Gaudi pin is read by Intel's bridge for torch, which cannot be imported.")
        torch.ones(1, dtype=torch.uint8, device="hpu")[-1].item()
        return acquired_nodes()

    def matches(self, name: str, report: DriverReport) -> Sequence[str]:
        return [reading.device.id for reading in report.readings if name in reading.extra.get("nodes", ())]


VERIFICATION = GaudiVerification
