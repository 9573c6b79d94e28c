"""How Level Zero divides and orders the cards, as intel/compute-runtime does it on Linux. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel_widget.vendors.intel import HIERARCHY, ORDER
from accel_widget.vendors.readings import DriverReport


@dataclass(frozen=True)
class Layout:
    # Whether each tile is a device of its own.
    flat: bool
    # Whether integrated GPUs take their place by PCI address, and not after the discrete ones.
    by_address: bool


@dataclass(frozen=True)
class TiledCard:
    index: int
    pci: str | None
    integrated: bool
    # For each tile, the id of the listed device that has it.
    ids: tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    """What the runtime takes for one device: some or all of a card's tiles."""

    card: TiledCard
    tiles: tuple[int, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.card.ids[tile] for tile in self.tiles))


def layout_of(variables: Mapping[str, str | None], flat_by_default: bool) -> Layout:
    modes = {"FLAT": True, "COMBINED": True, "COMPOSITE": False}
    order = (variables.get(ORDER) or "").strip().lstrip("+-0")
    return Layout(modes.get(variables.get(HIERARCHY) or "", flat_by_default), order[:1].isdigit())


def extra(tiles: int, listed: Layout, flat_by_default: bool, doubt: str | None = None) -> dict[str, Any]:
    """What a reading tells the rules. `doubt` is why the runtime's numbers cannot be told at all."""
    return {"tiles": tiles, **vars(listed), "flat_by_default": flat_by_default, "doubt": doubt}


def _told(report: DriverReport, key: str) -> Any:
    return report.readings[0].extra.get(key) if report.readings else None


def as_listed(report: DriverReport) -> Layout:
    return Layout(bool(_told(report, "flat")), bool(_told(report, "by_address")))


def under(mask: Mapping[str, str | None], report: DriverReport) -> Layout:
    """The launch's variables, or a started runtime's, may differ from those behind the report."""
    return layout_of(mask, bool(_told(report, "flat_by_default")))


def doubt(report: DriverReport, layout: Layout) -> str | None:
    unplaced = len(_cards(report)) > 1 and any(device.pci is None for device in report.devices)
    if layout.by_address and unplaced:
        return f"{ORDER} is set and the PCI addresses are unknown"
    return str(_told(report, "doubt") or "") or None


def _cards(report: DriverReport) -> list[TiledCard]:
    cards = []
    for index in dict.fromkeys(device.index for device in report.devices):
        own = [reading for reading in report.readings if reading.device.index == index]
        ids = tuple(reading.device.id for reading in own)
        if own[0].device.parent is None:
            ids *= own[0].extra.get("tiles", 1)
        cards.append(TiledCard(index, own[0].device.pci, own[0].integrated, ids))
    return cards


def address_key(pci: str | None) -> tuple[int, str]:
    return len(pci or ""), pci or ""  # A domain can have more than four digits.


def units(report: DriverReport, layout: Layout) -> tuple[Unit, ...]:
    """The devices that the numbers of a mask count, in the runtime's order."""
    cards = _cards(report)
    if layout.by_address:
        cards.sort(key=lambda card: address_key(card.pci))
    if layout.flat:
        return tuple(Unit(card, (tile,)) for card in cards for tile in range(len(card.ids)))
    return tuple(Unit(card, tuple(range(len(card.ids)))) for card in cards)


def torch_names(visible: Sequence[str], report: DriverReport) -> Mapping[str, str]:
    """torch takes integrated GPUs only where it sees no discrete one."""
    integrated = {reading.device.id for reading in report.readings if reading.integrated}
    taken = [id_ for id_ in visible if id_ not in integrated] or visible
    return {id_: f"xpu:{position}" for position, id_ in enumerate(taken)}
