"""Findings for an AMD GPU that ROCm cannot use."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from accel_widget import system
from accel_widget.model import Finding
from accel_widget.vendors.amd import amdgpu, kfd
from accel_widget.vendors.findings import (
    as_error,
    as_warning,
    may_open,
)
from accel_widget.wording import listed

_GIVE_NODES = "Ask for a GPU in your job, or start the container with --device /dev/kfd --device /dev/dri."

card_lost = as_error(
    "amd.device-lost",
    "{device} no longer answers on the PCI bus.",
    "Use another GPU. An administrator must reset this one or reboot; dmesg has amdgpu's reason.",
)
_unreadable = as_error(
    "amd.unreadable-topology",
    "{file} cannot be understood, so a GPU may be missing and the others misnumbered.",
    "Compare with amd-smi list, and report that file's content.",
)
_no_compute = as_warning(
    "amd.no-compute",
    "The driver does not offer the AMD GPU at {addresses} for compute.",
    "Run sudo dmesg | grep kfd on the host for the reason, such as missing PCIe atomics.",
)


def missing_cards(topology: kfd.Topology, known: Collection[Path]) -> Iterator[Finding]:
    """For cards on the bus that are not among KFD's `known` ones."""
    if topology.unreadable:
        yield _unreadable(file=topology.unreadable[0])
    absent = {card.name: amdgpu.driver(card) for card in amdgpu.compute_cards() if card not in known}
    if unbound := [address for address, driver in absent.items() if driver is None]:
        yield Finding(
            "amd.driver-not-loaded",
            "warning" if topology.nodes or topology.denied else "error",
            f"No driver is bound to the AMD GPU at {listed(unbound)}.",
            "Run sudo modprobe amdgpu on the host. If it is loaded already, dmesg says what failed.",
        )
    bound = [address for address, driver in absent.items() if driver]
    # A GPU that is kept from us gives no address, so it may be any of these.
    if bound and not topology.denied and not topology.unreadable:
        yield _no_compute(addresses=listed(bound))


def nothing_reachable(beside_nvidia: bool) -> Finding | None:
    """A container is rarely meant to have the processor's own graphics, least of all beside a card."""
    driven = [card for card in amdgpu.cards() if amdgpu.driver(card) == "amdgpu"]
    minor = bool(driven) and not any(card in driven for card in amdgpu.compute_cards())
    if minor and beside_nvidia:
        return None
    message = "The host has an AMD GPU, but this process was given no render node in /dev/dri."
    return Finding("amd.no-device-node", "info" if minor else "error", message, _GIVE_NODES)


def barrier(nodes: Sequence[kfd.Node], integrated: bool) -> Finding | None:
    """What keeps ROCm from starting at all. One render node that it may not open is enough."""
    control = system.path(kfd.DEVICE)
    if not os.path.exists(control):
        message = f"ROCm needs {kfd.DEVICE}, which is missing."
        return Finding("amd.no-device-node", "info" if integrated else "error", message, _GIVE_NODES)
    for path in (control, *(node.render_node for node in nodes)):
        if not may_open(path):
            return Finding(
                "amd.device-no-permission",
                "info" if integrated else "error",
                f"This user may not open {path}, so ROCm cannot start.",
                "Run sudo usermod -aG render,video $USER and log in again, "
                "or give the container that node's group with --group-add.",
            )
    return None
