"""Findings for an Intel driver or GPU that does not answer."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from accel_widget.model import Finding, Severity
from accel_widget.text.advice import Advice, terminal
from accel_widget.text.host import the_kernel
from accel_widget.vendors.findings import UNREACHABLE, as_error, as_info, as_warning
from accel_widget.vendors.intel.sysfs import Function
from accel_widget.wording import listed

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
