"""The records in which Sysman and dpctl both describe a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

SEVERAL_DRIVERS = "they belong to different drivers, each of which applies the mask to its own"


class SourceError(Exception):
    """A source lists no GPU. The message is a clause that says why."""


@dataclass(frozen=True)
class Gpu:
    """A whole card, or a processor's graphics."""

    pci: str | None
    integrated: bool
    tiles: int = 1
    name: str | None = None
    uuid: str | None = None
    device_id: int | None = None
    driver: str | None = None


@dataclass(frozen=True)
class Part:
    """The figures of one tile, or of a GPU as a whole."""

    total: int | None = None
    free: int | None = None
    # Set only for memory that is not in good health.
    health: str | None = None
    utilization: int | None = None
    temperature: int | None = None
    power: float | None = None
    power_limit: float | None = None
    # Joules, from any start.
    energy: float | None = None


@dataclass(frozen=True)
class Figures:
    whole: Part = Part()
    tiles: Mapping[int, Part] = field(default_factory=dict)
    # The driver's own list: each PID's memory on the card, and whether it has used a compute engine.
    processes: Mapping[int, tuple[int, bool]] = field(default_factory=dict)
    failed: tuple[str, ...] = ()
    # Why the GPU cannot be reached.
    lost: str | None = None


class Source(Protocol):
    # In the runtime's default order: discrete GPUs first, and then by PCI address.
    gpus: list[Gpu]
    # Why the runtime's numbers for them cannot be told.
    doubt: str | None

    def prepare(self, index: int) -> bool:
        """Sample the counters if the last sample is old. True: let them run a moment before `figures`."""

    def figures(self, index: int) -> Figures: ...
