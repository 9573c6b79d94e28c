"""The devices on the PCI bus. A large server has hundreds, so what they are is read only once."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path

from accel_widget import log, system

_FOLDER = "/sys/bus/pci/devices"


def exists() -> bool:
    return bool(_addresses())


def functions(maker: str, *classes: str) -> list[Path]:
    """The folders of one maker's functions, in order. `classes` are how their class may begin, as in 0x03."""
    return list(_of_class(system.path(_FOLDER), _addresses(), maker, classes or ("",)))


def _addresses() -> tuple[str, ...]:
    with log.suppress(OSError):
        return tuple(os.listdir(system.path(_FOLDER)))
    return ()


@functools.lru_cache(32)
def _of_class(bus: Path, addresses: tuple[str, ...], maker: str, classes: tuple[str, ...]) -> list[Path]:
    folders = [bus / name for name, its_maker in _makers(bus, addresses) if its_maker == maker]
    return [folder for folder in folders if (system.text(folder / "class") or "").startswith(classes)]


@functools.lru_cache(1)
def _makers(bus: Path, addresses: tuple[str, ...]) -> list[tuple[str, str | None]]:
    return [(name, system.text(f"{bus}/{name}/vendor")) for name in sorted(addresses)]


@functools.lru_cache(1024)
def address(spelling: str | None) -> str | None:
    """An address as sysfs spells it. NVML pads the domain to eight digits and uses capitals."""
    match = re.fullmatch(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (spelling or "").lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None
