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
    bus, addresses = system.path(_FOLDER), _addresses()
    names = _with_id(bus, addresses, "vendor", (maker,))
    return [bus / name for name in (_with_id(bus, names, "class", classes) if classes else names)]


def _with_id(bus: Path, addresses: tuple[str, ...], file: str, starts: tuple[str, ...]) -> tuple[str, ...]:
    groups = _by_id(bus, addresses, file)
    if None in groups:  # A read that failed may succeed the next time.
        _by_id.cache_clear()
    return tuple(
        sorted(name for id_, names in groups.items() if (id_ or "").startswith(starts) for name in names)
    )


@functools.lru_cache(16)
def _by_id(bus: Path, addresses: tuple[str, ...], file: str) -> dict[str | None, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for name in addresses:
        groups.setdefault(system.text(f"{bus}/{name}/{file}"), []).append(name)
    return groups


def _addresses() -> tuple[str, ...]:
    with log.suppress(OSError):
        return tuple(os.listdir(system.path(_FOLDER)))
    return ()


@functools.lru_cache(1024)
def address(spelling: str | None) -> str | None:
    """An address as sysfs spells it. NVML pads the domain to eight digits and uses capitals."""
    match = re.fullmatch(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", (spelling or "").lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None
