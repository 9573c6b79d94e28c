"""Gaudi cards as the habanalabs kernel driver shows them: identity and health, but no figures."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from accel_widget import system
from accel_widget.system import pci_bus, recent
from accel_widget.vendors.gaudi import PCI_ID, card_folders, cards_on_bus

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


def unbound(listed: Collection[str | None]) -> list[str]:
    """The addresses of cards that no driver has, not even one for virtual machines."""
    cards = recent.answer(PCI_ID, cards_on_bus)
    return [card.name for card in cards if card.name not in listed and not os.path.lexists(card / "driver")]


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


def is_foreign(node: str) -> bool:
    vendor = system.text(system.path(f"/sys/class/accel/{os.path.basename(node)}/device/vendor"))
    return vendor not in (None, PCI_ID)
