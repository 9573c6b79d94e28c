"""Follows a runtime up to its start, to know which devices it is left with from then on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from accel_widget.vendors.contract import Mask, Report, Runtime, Vendor, Visibility


@dataclass(frozen=True)
class Latch:
    """What a runtime has settled on for the rest of the process."""

    visible: tuple[str, ...] | None
    ordered: bool = True
    # Where a process takes one device of several: the mask from which it took it.
    taken_from: tuple[str, ...] | None = None
    # False for a runtime that may only have been loaded.
    certain: bool = True
    # The variables at the start.
    mask: Mask | None = None

    def admits(self, mask: Visibility) -> bool:
        """Whether a mask tells the truth about this runtime."""
        if self.visible is None or mask.visible is None:
            return False
        if self.taken_from is not None and mask.allowed == self.taken_from:
            return set(self.visible) <= set(mask.visible)
        if self.ordered and mask.ordered:
            return mask.visible == self.visible
        return set(mask.visible) == set(self.visible)


class Watch:
    """Looks at a runtime around each cell and each command, and keeps the masks that it may have read."""

    def __init__(self, vendor: Vendor, launch: Mask, runtime: Callable[[], Runtime]) -> None:
        self._vendor = vendor
        self._ask = runtime
        self.runtime = Runtime("absent")
        self._previous = launch
        self._while_loaded: list[Mask] = []
        self._around_start: list[Mask] = []
        self._known: Latch | None = None

    def look(self, mask: Mask) -> None:
        was_started = self.runtime.phase == "started"
        if was_started and self.runtime.settled:
            return
        runtime = self._ask()
        self.runtime = self.runtime if was_started and runtime.phase != "started" else runtime
        if self.runtime.phase == "started":
            self._around_start += [m for m in (self._previous, mask) if m not in self._around_start]
        elif self.runtime.phase == "loaded":
            self._while_loaded += [m for m in (self._previous, mask) if m not in self._while_loaded]
        self._previous = mask

    def rewritten(self, mask: Mask) -> None:
        """Our own write, made straight after a look, so no runtime has started under the old mask."""
        self._previous = mask

    def latch(self, report: Report) -> Latch | None:
        """None while a new mask can still take effect. Calls into no driver.

        A runtime keeps its devices, so a later fault that hides who they are does not unsettle the answer.
        """
        latch = self._read(report)
        if latch is not None and latch.visible is None:
            return self._known or latch
        if self.runtime.phase == "started" and self.runtime.settled:
            self._known = latch
        return latch

    def _read(self, report: Report) -> Latch | None:
        runtime, vendor = self.runtime, self._vendor
        if runtime.phase != "started":
            # A start that found no device leaves no trace, yet frameworks remember the failure.
            hidden = any(vendor.visibility(mask, report).visible == () for mask in self._while_loaded)
            return Latch((), certain=False) if hidden and report.readings else None
        masks = [vendor.visibility(mask, report) for mask in self._around_start]
        first = masks[0]
        seen = None if runtime.identities is None else vendor.identify(runtime.identities, report)
        if vendor.one_per_process:
            return Latch(seen, taken_from=first.allowed if len({m.allowed for m in masks}) == 1 else None)
        if (
            seen is None
            and len({m.visible for m in masks}) == 1
            and _could_be(first.visible, runtime, report)
        ):
            return Latch(first.visible, all(mask.ordered for mask in masks), mask=self._around_start[-1])
        return Latch(seen, mask=self._around_start[-1])


def _could_be(visible: tuple[str, ...] | None, runtime: Runtime, report: Report) -> bool:
    """While the driver's list is broken, a mask can seem to hide what the runtime really has."""
    is_whole = bool(report.readings) and all(finding.severity != "error" for finding in report.findings)
    if visible is None or not (visible or is_whole):
        return False
    return runtime.identities is None or len(runtime.identities) == len(visible)
