"""Whether SYCL has started in this process, and how torch numbers its devices."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence

from accel_widget import log
from accel_widget.vendors.pinning import RuntimeStatus
from accel_widget.vendors.readings import DriverReport

# The driver reads the mask as it is loaded. SYCL loads its adapter as it reads the selector.
_STARTED = re.compile(rb"/lib(?:ze_intel_gpu|ur_adapter_level_zero|pi_level_zero)\w*\.so")
# Under a selector that leaves Level Zero out, SYCL settles on it and loads no adapter (measured, 2026.2).
_LOADED = re.compile(rb"/lib(?:sycl|ze_loader)[\w-]*\.so")


def runtime() -> RuntimeStatus:
    """torch.xpu.is_initialized() stays False after the is_available() that fixed the devices."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as status:
            size = re.search(rb"VmLib:\s*([1-9]\d*)", status.read())
        return _mapped(size[1] if size else object())
    except OSError:
        log.swallowed()
        return RuntimeStatus("absent")


@functools.lru_cache(maxsize=1)
def _mapped(code_size: object) -> RuntimeStatus:
    """The list takes milliseconds to read, so it is read again only when the mapped code has changed size."""
    with open("/proc/self/maps", "rb") as file:
        maps = file.read()
    return RuntimeStatus(
        "started" if _STARTED.search(maps) else "loaded" if _LOADED.search(maps) else "absent"
    )


def torch_names(visible: Sequence[str], report: DriverReport) -> Mapping[str, str]:
    """torch takes integrated GPUs only where it sees no discrete one."""
    integrated = {reading.device.id for reading in report.readings if reading.integrated}
    taken = [id_ for id_ in visible if id_ not in integrated] or visible
    return {id_: f"xpu:{position}" for position, id_ in enumerate(taken)}
