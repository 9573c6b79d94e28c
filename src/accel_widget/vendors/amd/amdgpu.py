"""A card as the amdgpu driver shows it in the folder of its PCI function."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from accel_widget import log, system
from accel_widget.system import pci_bus
from accel_widget.vendors.amd import PCI_ID, kfd

# Display controllers and, from MI300 on, processing accelerators.
_CLASSES = ("0x03", "0x12")
# Device ids of Vega 20, Vega 10, and Navi with Instinct. Older cards and APUs lie outside them.
_COMPUTE_PRODUCTS = (range(0x66A0, 0x66B0), range(0x6860, 0x6880), range(0x7310, 0x7900))
_NAME_TABLES = ("/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids")


@dataclass(frozen=True)
class Sensors:
    utilization: int | None = None
    temperature: int | None = None
    power: float | None = None
    power_limit: float | None = None
    partitioned: bool = False
    lost: bool = False


def card_of(node: kfd.Node) -> Path:
    """A function that is a GPU in its own right is a virtual function, and any other a partition."""
    own = system.path(f"/sys/bus/pci/devices/{node.slot}.{node.function}")
    # Audio and USB functions and old chipsets have the same vendor id.
    is_gpu = system.text(own / "vendor") == PCI_ID and (system.text(own / "class") or "")[:4] in _CLASSES
    return own if is_gpu else own.with_suffix(".0")


def cards(vendor_id: str = PCI_ID) -> list[Path]:
    return pci_bus.functions(vendor_id, *_CLASSES)


def compute_cards() -> list[Path]:
    """Cards that ROCm could use, and that nobody has handed to a virtual machine."""
    return [
        card
        for card in cards()
        if any((_hexadecimal(card / "device") or 0) in products for products in _COMPUTE_PRODUCTS)
        and driver(card) in (None, "amdgpu")
    ]


def driver(card: Path) -> str | None:
    with log.suppress(OSError):
        return os.path.basename(os.readlink(card / "driver"))
    return None


def is_apu(card: Path) -> bool:
    """The driver gives a northbridge voltage to desktop and laptop APUs alone (amdgpu_pm.c)."""
    return any(system.text(monitor / "in1_label") == "vddnb" for monitor in system.entries(card / "hwmon"))


def drives_a_display(card: Path) -> bool:
    return any(
        system.text(connector / "enabled") == "enabled"
        for primary in system.entries(card / "drm", r"card\d+")
        for connector in system.entries(primary, r"card\d+-.+")
    )


def name(card: Path) -> str | None:
    if own := system.text(card / "product_name"):
        return own
    product = _hexadecimal(card / "device")
    revision = _hexadecimal(card / "revision")
    if product is None or revision is None:
        return None
    for table in _NAME_TABLES:
        row = rf"^{product:04X},\s*{revision:02X},[ \t]*(\S.*?)\s*$"
        if match := re.search(row, system.text(system.path(table)) or "", re.M):
            return match[1]
    return None


def pool(card: Path, kind: str) -> tuple[int | None, int | None]:
    """The total and used bytes of "vram" or "gtt". These are counters, and do not wake the card."""
    total = _within(card / f"mem_info_{kind}_total", 1, 2**50)
    return total, _within(card / f"mem_info_{kind}_used", 0, total or 2**50)


def sensors(card: Path) -> Sensors:
    status = system.text(card / "power/runtime_status")
    if status == "error" or not os.path.exists(card):
        return Sensors(lost=True)
    if status not in (None, "active", "unsupported"):
        # Reading a sensor would wake the card, and the waking would show as load.
        return Sensors()
    if _is_off_the_bus(card):
        return Sensors(lost=True)
    monitor = next(iter(system.entries(card / "hwmon")), card / "hwmon")
    average = _watts(monitor / "power1_average")
    return Sensors(
        utilization=_within(card / "gpu_busy_percent", 0, 100),
        temperature=_temperature(monitor),
        power=_watts(monitor / "power1_input") if average is None else average,
        power_limit=_watts(monitor / "power1_cap") or None,
        partitioned=system.text(card / "current_compute_partition") in ("DPX", "TPX", "QPX", "CPX"),
    )


def _is_off_the_bus(card: Path) -> bool:
    """Such a card reads as all ones. A virtual function's ids do so too, hence the class."""
    with log.suppress(OSError), open(card / "config", "rb", buffering=0) as config:
        return config.read(12)[8:] == b"\xff" * 4
    return False


def _temperature(monitor: Path) -> int | None:
    labels = {system.text(monitor / f"temp{n}_label"): n for n in (1, 2, 3)}
    # MI300 has no edge sensor, and old kernels have no labels.
    for number in filter(None, (labels.get("edge"), labels.get("junction"))) if any(labels) else (1,):
        if (value := _within(monitor / f"temp{number}_input", 1, 200_000)) is not None:
            return round(value / 1000)
    return None


def _watts(file: Path) -> float | None:
    microwatts = _within(file, 0, 10_000 * 10**6)
    return None if microwatts is None else microwatts / 10**6


def _within(file: Path, least: int, most: int) -> int | None:
    value = system.number(file)
    return value if value is not None and least <= value <= most else None


def _hexadecimal(file: Path) -> int | None:
    with log.suppress(ValueError):
        return int(system.text(file) or "", 16)
    return None
