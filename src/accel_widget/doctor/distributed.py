"""What gets in the way of ranks and workers: LOCAL_RANK, a started runtime and a small /dev/shm."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from accel_widget import log, system
from accel_widget.model import Finding
from accel_widget.pinning.best_device import local_rank
from accel_widget.state import VendorState
from accel_widget.system import container, packages
from accel_widget.text.advice import Advice, unset_variable
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import quoted
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import GIB, MIB, size

# Each of them forks its workers when it runs in a notebook.
_LAUNCHERS = ("accelerate", "lightning", "pytorch-lightning", "torch-xla")
# Docker and Kubernetes give 64 MiB. One batch of 256 images of 224 × 224 floats takes 147 MiB.
_ENOUGH_SHARED_MEMORY = 256 * MIB
_UNSET_RANK = unset_variable("LOCAL_RANK")


def rank(reports: Sequence[DriverReport], environ: Mapping[str, str]) -> Iterator[Finding]:
    try:
        number = local_rank(environ)
    except ValueError:
        log.swallowed()
        value = quoted(environ["LOCAL_RANK"])
        message = f"LOCAL_RANK={value} is not a number, which launchers and trainers reject."
        fix = Advice("Correct it where it is set. Outside a launcher, remove it:", _UNSET_RANK)
        yield Finding("rank.invalid", "warning", message, fix)
        return
    counts = [_rank_count(report) for report in [r for r in reports if not r.integrated] or reports]
    if number is None or None in counts:
        return
    # Where nothing is visible, the mask has a finding of its own.
    if 0 < (count := max(filter(None, counts), default=0)) <= number:
        yield Finding(
            "rank.past-devices",
            "error",
            f"LOCAL_RANK={number} is past the visible devices, which are numbered up to {count - 1}.",
            Advice(
                f"Launch at most {count} {'process' if count == 1 else 'processes'} on this machine, or make "
                "more devices visible. Outside a launcher, remove the variable:",
                _UNSET_RANK,
            ),
        )


def _rank_count(report: DriverReport) -> int | None:
    """How many ranks the visible devices take, or None where a rank is no index into them."""
    vendor = VENDORS[report.vendor]
    devices = [reading.device for reading in report.in_sight]
    if not vendor.variables or vendor.torch_type == "xla" or any(d.visible is None for d in devices):
        return None
    # A rank that has chosen its one card no longer shows the list from which it chose.
    return None if vendor.one_per_process and len(devices) == 1 else len(devices)


def forking(states: Sequence[VendorState]) -> Iterator[Finding]:
    for state in states:
        runtime = state.runtime
        if runtime is None or not runtime.certain or runtime.visible == ():
            continue
        several = len(state.current.allowed or ()) > 1 or len(runtime.visible or ()) > 1
        yield Finding(
            "fork.runtime-started",
            "warning" if several and any(map(packages.distribution, _LAUNCHERS)) else "info",
            f"{state.vendor.pinning.runtime_name} has started in {this_kernel()}, so processes that it "
            "forks, as notebook_launcher does, cannot use a device.",
            f"An import alone can start it. To launch, restart {the_kernel()}, and move the code that "
            "started it into the launched function. Or use torchrun.",
        )


def shared_memory_size() -> int | None:
    mounts = re.findall(r"^\S+ /dev/shm \S+ (\S+)", system.text(system.path("/proc/self/mounts")) or "", re.M)
    # The last mount hides the others. One with no size has half of the RAM.
    given = re.search(r"\bsize=([0-9]{1,15})k\b", mounts[-1]) if mounts else None
    if given is None:
        return None
    return int(given[1]) * 1024 or None


def shared_memory() -> Iterator[Finding]:
    total = shared_memory_size()
    if container.in_pid_namespace() and total and total < _ENOUGH_SHARED_MEMORY:
        yield Finding(
            "container.small-shm",
            "warning",
            f"This container's /dev/shm holds only {size(total)}, too little for DataLoader workers and "
            "for exchanges between devices.",
            larger_shared_memory(total),
        )


def larger_shared_memory(total: int | None) -> str:
    wanted = max(8, 4 * math.ceil((total or 0) / GIB))
    return (
        f"Start the container with --shm-size={wanted}g. On Kubernetes, mount an emptyDir with "
        "medium: Memory at /dev/shm."
    )
