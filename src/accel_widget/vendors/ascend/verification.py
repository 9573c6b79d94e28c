"""For `verify`: npu-smi's table, and a chip through torch_npu."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from accel_widget.system import tools
from accel_widget.vendors.ascend import find_npu_smi, npusmi
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import Listing, SkippedError, Verification


class AscendVerification(Verification):
    obstacle = None
    torch_plugins = ("torch_npu",)

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        if (tool := find_npu_smi()) is None:
            raise SkippedError("npu-smi is not installed.")
        unmatched, devices = list(report.devices), []
        for (card, number), chip in npusmi.parse_info(tools.run(tool, "info", timeout=timeout)).chips.items():
            # The chips of one card can share an address, and then come in the same order as ours.
            ours = next((device for device in unmatched if device.pci == chip.pci), None)
            unmatched = [device for device in unmatched if device is not ours]
            devices.append(chip.as_device(ours.id if ours else f"ascend:{card}.{number}", card))
        return Listing("npu-smi", devices, independent=False)

    def start(self, torch: Any) -> Sequence[str | None]:
        if torch is None:
            raise SkippedError("The Ascend runtime is started through torch_npu, which cannot be imported.")
        if (count := torch.npu.device_count()) == 1:
            # The runtime has no name for a chip, but npu-smi then lists this process on it.
            torch.ones(1, dtype=torch.uint8, device="npu:0")[-1].item()
        return [None for _ in range(count)]


VERIFICATION = AscendVerification
