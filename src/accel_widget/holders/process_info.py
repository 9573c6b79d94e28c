"""What is known of a process beyond the snapshot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from accel_widget.model import Holder
from accel_widget.wording import rough_age

if TYPE_CHECKING:
    from accel_widget.holders.server import KernelStatus


class ProcessInfo(NamedTuple):
    # As on the first of its devices.
    holder: Holder
    # Its bytes on each device that lists it.
    held: Mapping[str, int | None]
    # The devices that it has open, and whose memory no listed process explains.
    suspected: tuple[str, ...] = ()
    # What tells it from a later process with its PID. None if it cannot be seen from here, or has ended.
    birth: int | None = None
    parent: int | None = None
    is_mine: bool = False
    command: str | None = None
    folder: str | None = None
    orphaned: bool | None = None
    is_kernel: bool = False
    # What its server says of the kernel that it is, or that it was started from.
    kernel_status: KernelStatus | None = None
    idle_since: float | None = None
    # Whether it has lately used the CPU, a device's load can only be its own, or a cell of its notebook runs.
    is_working: bool = False
    # Why it may not be stopped. None: it may.
    refusal: str | None = "it cannot be seen from here"

    @property
    def devices(self) -> tuple[str, ...]:
        return (*self.held, *self.suspected)

    @property
    def memory(self) -> int | None:
        sizes = list(self.held.values())
        return sum(filter(None, sizes)) if sizes and None not in sizes else None

    @property
    def own_status(self) -> KernelStatus | None:
        """A notebook's idle time is not its child's, and to stop a child is not to shut the kernel down."""
        return self.kernel_status if self.is_kernel else None

    @property
    def seems_forgotten(self) -> bool:
        """Having no parent is no evidence: a job that runs under nohup has none either."""
        return self.refusal is None and self.idle_since is not None

    def status(self, now: float) -> list[str]:
        words = [] if self.idle_since is None else [f"idle {rough_age(now - self.idle_since)}"]
        words += ["parent has ended"] if self.orphaned else []
        return [*words, "working"] if self.is_working else words
