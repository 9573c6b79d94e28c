"""Intel's graphics functions on the PCI bus, their DRM nodes, and findings for those that do not answer."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accel_widget import system
from accel_widget.model import Finding, Severity
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.host import the_kernel
from accel_widget.vendors.intel import graphics_on_bus
from accel_widget.vendors.readings import UNREACHABLE, as_error, as_info, as_warning
from accel_widget.wording import listed

NODES = r"/dev/dri/(renderD|card)\d+"
# PCI device ids, as intel/compute-runtime lists them. Max is the Data Center GPU Max.
_MAX = r"0bd[0-9a-b]|0b6[9e]"
_DISCRETE = rf"{_MAX}|490[5-9]|4f8.|56[9a-c].|e2[0-2].|674[c-f]|6750"

METRIC_FAILED = "intel.metric-failed"
_LOG = terminal("sudo dmesg | grep -wE 'xe|i915'")

no_metrics = as_warning(
    "intel.no-metrics",
    "Intel GPU usage and load are unknown: {reason}.",
    f"Update the packages libze1 and libze-intel-gpu1, then restart {the_kernel()}.",
)
usage_unknown = as_info(
    "intel.usage-unknown",
    "The driver does not tell how much memory is in use on {devices}.",
    "i915 tells only a process that has CAP_PERFMON: in Docker, add --cap-add PERFMON. With xe, update "
    "Linux and libze-intel-gpu1.",
)
lost = as_error(
    "intel.device-lost",
    UNREACHABLE,
    Advice("An administrator must reset it. A terminal shows the reason:", _LOG),
)
memory_unhealthy = as_warning(
    "intel.memory-unhealthy",
    "The driver calls the memory of {device} {health}.",
    Advice(
        "Prefer another GPU, and have an administrator check this one in a terminal:",
        terminal("xpu-smi health -l"),
    ),
)


@dataclass(frozen=True)
class Function:
    address: str
    device_id: int | None
    # Empty where no kernel driver has taken the GPU.
    nodes: tuple[str, ...]

    @property
    def integrated(self) -> bool:
        return seems_integrated(self.device_id, self.address)

    @property
    def render_node(self) -> str | None:
        return next((node for node in self.nodes if "renderD" in os.path.basename(node)), None)

    @property
    def can_be_opened(self) -> bool:
        return self.render_node is not None and os.access(self.render_node, os.R_OK | os.W_OK)


def functions() -> list[Function]:
    """In the order of their addresses. Those that are set aside for virtual machines are left out."""
    found = []
    for folder in graphics_on_bus():
        names = [entry.name for entry in system.entries(folder / "drm", r"(renderD|card)\d+")]
        driver = os.path.basename(os.path.realpath(folder / "driver"))
        if not names and (driver.endswith(("vfio-pci", "pci-stub")) or os.path.exists(folder / "physfn")):
            continue
        device_id = re.fullmatch(r"0x[0-9a-f]{4}", system.text(folder / "device") or "")
        nodes = tuple(str(system.path(f"/dev/dri/{name}")) for name in names)
        found.append(Function(folder.name, int(device_id[0], 16) if device_id else None, nodes))
    return found


def is_max(device_id: int | None) -> bool:
    return bool(re.fullmatch(_MAX, f"{device_id or 0:04x}"))


def seems_integrated(device_id: int | None, address: str | None) -> bool:
    """For where Sysman does not say. A processor's graphics sits on bus 0; a card is behind a bridge."""
    if re.fullmatch(_DISCRETE, f"{device_id or 0:04x}"):
        return False
    return address.startswith("0000:00:") if address else device_id is not None


def unlisted(functions: Sequence[Function], any_listed: bool, reasons: Sequence[str]) -> Iterator[Finding]:
    """Why GPUs on the bus are missing from the driver's list. Integrated graphics is never an error."""
    # Beside a GPU that works, integrated graphics is not missed.
    functions = [f for f in functions if not (f.integrated and any_listed)]
    bound = [f for f in functions if f.render_node]
    given = [f for f in bound if os.path.exists(f.render_node or "")]

    def severity(some: Sequence[Function]) -> Severity:
        if all(f.integrated for f in some):
            return "info"
        return "warning" if any_listed else "error"

    def gpus(some: Sequence[Function]) -> str:
        return f"the Intel GPU{'s' if some[1:] else ''} at {listed(f.address for f in some)}"

    if some := [f for f in functions if f not in bound and not f.integrated]:
        yield Finding(
            "intel.driver-not-loaded",
            severity(some),
            f"No kernel driver has taken {gpus(some)}.",
            Advice(
                "Load one in a terminal on the host. If the log calls the card unsupported, update Linux:",
                terminal("sudo modprobe -a xe i915"),
                _LOG,
            ),
        )
    # A container that was given some of the host's cards is not missing the others.
    if bound and not given and not any_listed:
        yield Finding(
            "intel.no-device-node",
            severity(bound),
            f"/dev/dri has no node for {gpus(bound)}.",
            "Start the container with --device /dev/dri",
        )
    if some := [f for f in given if not f.can_be_opened]:
        yield Finding(
            "intel.device-no-permission",
            severity(some),
            f"This user may not open {listed(f.render_node or '' for f in some)}.",
            Advice(
                "In Docker, use --group-add. Otherwise run this in a terminal, and log in again:",
                terminal("sudo usermod -aG render $USER"),
            ),
        )
    some = [f for f in given if f.can_be_opened]
    if some and any_listed:
        yield Finding(
            "intel.device-not-listed",
            "warning",
            f"Level Zero does not list {gpus(some)}.",
            Advice("Update libze-intel-gpu1, unless this shows a fault in a terminal:", _LOG),
        )
    elif some:
        yield Finding(
            "intel.no-compute-driver",
            severity(some),
            f"Level Zero does not list {gpus(some)}: {'; '.join(reasons)}.",
            f"Install or update the packages libze1 and libze-intel-gpu1, then restart {the_kernel()}.",
        )
