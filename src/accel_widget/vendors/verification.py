"""What a vendor provides to `verify`. It runs in a throwaway process alone, so it may load any library."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from accel_widget import system
from accel_widget.model import Device
from accel_widget.system import container
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.wording import MIB


class NotPassedError(Exception):
    """`detail` is our own words, fit for a public report. `quote` came from outside, and will be redacted."""

    def __init__(self, detail: str, quote: str = "") -> None:
        super().__init__(detail)
        self.detail, self.quote = detail, quote


class FailedError(NotPassedError):
    """The check ran, and the answer is wrong."""


class SkippedError(NotPassedError):
    """The check cannot run here."""


@dataclass(frozen=True)
class Listing:
    """The devices as the vendor's tool shows them, under our ids. None: the tool has no such figure."""

    tool: str
    devices: Sequence[Device]
    # False where our own reader may have run this tool, so that agreement proves less.
    independent: bool = True
    # The tools round, and some take a little of the device's memory themselves.
    memory_tolerance: int = 16 * MIB


class Verification:
    """With these defaults, every check that needs the vendor's tool or runtime is skipped."""

    # Why the runtime must not or cannot be started. None where `start` works.
    obstacle: str | None = "verify cannot start this vendor's runtime."
    # Why the vendor's tool is not run, for a vendor that has no `listing`.
    why_no_tool = "verify knows no tool of this vendor."
    # What to import after torch, so that it knows these devices.
    torch_plugins: tuple[str, ...] = ()

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        """Run the vendor's tool. `report` is only for matching its rows to our ids."""
        raise SkippedError(self.why_no_tool)

    def start(self, torch: Any) -> Sequence[str | None]:
        """Start the runtime, and return its own name for each device that it sees, or None if it has none.

        `torch` is None unless an installed one can use these devices. Where the runtime can list its devices
        without using one, it must use none: a pin that did not bind may have left it a busy one.
        """
        raise NotImplementedError

    def matches(self, name: str, report: DriverReport) -> Sequence[str]:
        """The ids that a name from `start` can mean. It must not look at the mask."""
        raise NotImplementedError

    def allocate(self, size: int) -> None:
        """Fill memory on the runtime's first device without a framework, and keep it."""
        raise SkippedError("This runtime is asked for memory only through torch.")

    def may_hide_holders(self, reading: DeviceReading) -> bool:
        """Whether the driver may list a process under another PID, or not at all."""
        return container.in_pid_namespace()


def find_tool(name: str, *folders: str) -> str | None:
    """`folders` are where the vendor installs it, which a kernel's PATH often lacks."""
    usual = (shutil.which(name, path=system.path(folder)) for folder in folders)
    return shutil.which(name) or next(filter(None, usual), None)


def number(text: object) -> float | None:
    """The figure in 41, "41.5" or "41 C". None for N/A, [Not Supported] and the like."""
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?) *[A-Za-z%]*\s*", str(text))
    return float(match[1]) if match else None


def whole(text: object, scale: int = 1) -> int | None:
    value = number(text)
    return None if value is None else round(value * scale)


def call(library: Any, function: str, *arguments: Any) -> None:
    """For a C function that returns 0 on success."""
    if code := getattr(library, function)(*arguments):
        raise FailedError(f"{function} returned error {code}.")
