"""Why a free Gaudi card cannot be acquired.

From Gaudi 2 on, the runtime opens each card's InfiniBand device too, even for a job on one card.
Sources: hcl_ibverbs.cpp in HabanaAI/HCL; containers/ai-lab-recipes#483.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from accel_widget import system
from accel_widget.frameworks.contract import KnownError
from accel_widget.model import Finding
from accel_widget.system.packages import release
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.host import the_kernel
from accel_widget.vendors.findings import as_warning
from accel_widget.vendors.gaudi import card_folders
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.startup import Startup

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


class GaudiStartup(Startup):
    errors = (KnownError(rf"{_NO_DEVICE}|\bsynStatus[= ]\d+", "hpu", causes=("vendor",)),)

    def cause(self, said: str, report: DriverReport) -> Finding | None:
        return (_infiniband() or _no_device()) if re.search(_NO_DEVICE, said) else None

    def check(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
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


STARTUP = GaudiStartup
