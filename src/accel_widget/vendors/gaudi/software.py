"""Whether Intel's plugin for torch suits the Gaudi driver, and its memory figures."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from accel_widget import system
from accel_widget.frameworks.contract import Allocator, Counters, KnownError, Pool, pool
from accel_widget.frameworks.torch_build import WRONG_BUILD
from accel_widget.system.packages import dotted, release
from accel_widget.vendors.gaudi import PLUGIN, card_folders
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software


class GaudiSoftware(Software):
    torch_needs = (PLUGIN.distribution,)
    torch_fix = "Use Intel's Gaudi PyTorch image, or add habana-torch-plugin with Intel's installer"
    preference = 4
    bindings = ("habana-pyhlml",)
    errors = (
        # Sources: huggingface/optimum-habana#1469, HabanaAI/Model-References#10.
        KnownError(
            r"PT_DEVMEM Allocation failed|workspace Allocation of size ::\d+ failed",
            "hpu",
            "out of memory",
            usual_cause="torch keeps to its pool, whose share of the card PT_HPU_POOL_MEM_ACQUIRE_PERC sets.",
        ),
        KnownError(r"FATAL ERROR :: MODULE:(?:PT_|SYNHELPER)", "hpu", "unknown"),
        KnownError(
            r"Device acquire failed",
            "hpu",
            "device taken",
            ("vendor", "mask.invalid", "torch.plugin-driver-mismatch"),
        ),
        KnownError(
            r"No module named '(torch\.hpu|habana_frameworks)'|not linked with support for hpu",
            "hpu",
            causes=WRONG_BUILD,
        ),
    )

    def check_plugin(
        self, version: str, environ: Mapping[str, str], report: DriverReport
    ) -> tuple[str, str] | None:
        own = release(version)[:2]
        # From sysfs and not from the report, which a slow hl-smi holds up.
        for folder in card_folders().values():
            driver = release(system.text(folder / "driver_ver"))[:2]
            # The driver that comes with Linux has the number of Linux, which is past the table.
            if driver != own and all((1, 0) <= known <= PLUGIN.newest for known in (own, driver)):
                return (
                    f"driver {dotted(own)}, but the driver is {dotted(driver)}",
                    f"Use Intel's Gaudi image for {dotted(driver)}, or have driver {dotted(own)} installed.",
                )
        return None

    def allocator(self) -> Allocator | None:
        module: Any = sys.modules.get("habana_frameworks.torch.hpu")

        def read(ordinal: int) -> Pool:
            stats = module.memory_stats()
            return pool(
                "torch", stats["InUse"], stats["Limit"], Counters(stats.get("MaxInUse")), up_front=True
            )

        def reset_peaks(ordinal: int) -> None:
            module.reset_peak_memory_stats()

        # Any other call of this module would take a card.
        return Allocator(1, read, None, reset_peaks) if module and module.is_initialized() else None


SOFTWARE = GaudiSoftware
