"""Gaudi cards as the habanalabs kernel driver shows them: identity and health, but no figures."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from accel_widget import system
from accel_widget.system import descriptors, pci_bus
from accel_widget.vendors.gaudi import PCI_ID, card_folders

# The compute nodes. Control nodes do not count: monitors share them.
NODES = r"/dev/(accel/accel|hl)\d+"


@dataclass(frozen=True)
class Card:
    minor: int
    node: str
    pci: str | None
    module_id: int | None
    device_type: str | None
    status: str | None
    driver: str | None


def cards() -> list[Card]:
    found = [
        Card(
            minor=int(re.findall(r"\d+", node)[-1]),
            node=node,
            pci=pci_bus.address(system.text(folder / "pci_addr")),
            module_id=system.number(folder / "module_id"),
            device_type=system.text(folder / "device_type"),
            status=system.text(folder / "status"),
            driver=system.text(folder / "driver_ver"),
        )
        for node, folder in card_folders().items()
    ]
    return sorted(found, key=lambda card: card.minor)


def acquired() -> tuple[str, ...]:
    """This process's cards. Opening the compute node is the acquisition."""
    return tuple(node for node in descriptors.own_nodes(NODES) if not _is_foreign(node))


def _is_foreign(node: str) -> bool:
    vendor = system.text(system.path(f"/sys/class/accel/{os.path.basename(node)}/device/vendor"))
    return vendor not in (None, PCI_ID)
