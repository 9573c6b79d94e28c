"""Intel's plugin for torch: whether it suits the driver, its memory figures, and why it cannot get a card.

From Gaudi 2 on, the runtime opens each card's InfiniBand device too, even for a job on one card.
Sources: hcl_ibverbs.cpp in HabanaAI/HCL; containers/ai-lab-recipes#483.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from accel_widget import system
from accel_widget.frameworks.contract import Allocator, Counters, KnownError, Pool, pool
from accel_widget.frameworks.torch_build import WRONG_BUILD
from accel_widget.model import Finding
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.host import the_kernel
from accel_widget.vendors.gaudi import PLUGIN, card_folders
from accel_widget.vendors.readings import DriverReport, as_warning
from accel_widget.vendors.software import Software

# The oldest driver that is known to need them. Linux's own driver has the number of Linux.
_NEEDED_FROM, _NEEDED_BEFORE = (1, 15), (2,)
_NO_DEVICE = r"failed to find matching Habana IB device"

# Warnings, since a card whose ports are all switched off does without.
_no_module = as_warning(
    "gaudi.no-infiniband",
    "The module habanalabs_ib is not loaded, and the Gaudi runtime needs it to acquire a card.",
    Advice(
        f"Load it in a terminal of the host, then restart {the_kernel()}. A container must be recreated:",
        terminal("sudo modprobe -a ib_uverbs habanalabs_ib"),
    ),
)
_no_device = as_warning(
    "gaudi.no-infiniband",
    "The module habanalabs_ib has made no InfiniBand device (hbl_N or hlib_N), and the Gaudi runtime needs "
    "one to acquire a card.",
    Advice(
        "On the host, have ib_uverbs loaded and then all of the habanalabs modules reloaded. To see "
        "what went wrong, in a terminal there:",
        terminal("sudo dmesg | grep habanalabs"),
    ),
)
_no_node = as_warning(
    "gaudi.no-infiniband",
    "The cards have no node in /dev/infiniband, and the Gaudi runtime needs one to acquire a card.",
    "Start the container with --runtime=habana, which adds those nodes.",
)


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
    start_errors = (KnownError(rf"{_NO_DEVICE}|\bsynStatus[= ]\d+", "hpu", causes=("vendor",)),)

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

    def why_no_start(self, said: str, report: DriverReport) -> Finding | None:
        return (_infiniband() or _no_device()) if re.search(_NO_DEVICE, said) else None

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        for folder in card_folders().values():
            is_later_card = re.match(r"(?i)gaudi[2-9]", system.text(folder / "device_type") or "")
            if is_later_card and _NEEDED_FROM <= release(system.text(folder / "driver_ver")) < _NEEDED_BEFORE:
                yield from filter(None, [_infiniband()])
                return


def _infiniband() -> Finding | None:
    if devices := system.entries(system.path("/sys/class/infiniband"), r"(hbl|hlib)_\d+"):
        names = [node.name for d in devices for node in system.entries(d / "device/infiniband_verbs")]
        has_node = any(os.path.exists(system.path(f"/dev/infiniband/{name}")) for name in names)
        return _no_node() if names and not has_node else None
    loaded = {entry.name for entry in system.entries(system.path("/sys/module"), r"habanalabs\w*")}
    loaded.update(re.findall(r"^habanalabs\w*", system.text(system.path("/proc/modules")) or "", re.M))
    if not loaded:  # Then not even the driver shows, as in a sandbox.
        return None
    return _no_device() if "habanalabs_ib" in loaded else _no_module()


SOFTWARE = GaudiSoftware
