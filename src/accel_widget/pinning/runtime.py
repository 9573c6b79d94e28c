"""Follows a runtime up to its start, to know which devices it is left with from then on."""

from __future__ import annotations

from accel_widget.state import StartedRuntime
from accel_widget.vendors.pinning import Mask, RuntimeStatus
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.vendor import Vendor


class RuntimeWatcher:
    """Looks at a runtime around each cell and each command, and keeps the masks that it may have read."""

    def __init__(self, vendor: Vendor, launch: Mask) -> None:
        self._vendor = vendor
        self.status = RuntimeStatus("absent")
        self._previous = launch
        self._while_loaded: list[Mask] = []
        self._around_start: list[Mask] = []
        self._known: StartedRuntime | None = None

    def update(self, mask: Mask) -> None:
        was_started = self.status.phase == "started"
        if was_started and self.status.settled:
            return
        status = self._vendor.pinning.runtime()
        self.status = self.status if was_started and status.phase != "started" else status
        if self.status.phase == "started":
            self._around_start += [m for m in (self._previous, mask) if m not in self._around_start]
        elif self.status.phase == "loaded":
            self._while_loaded += [m for m in (self._previous, mask) if m not in self._while_loaded]
        self._previous = mask

    def rewritten(self, mask: Mask) -> None:
        """Our own write, made straight after an update, so no runtime has started under the old mask."""
        self._previous = mask

    def remember(self, report: DriverReport) -> None:
        """A runtime keeps its devices, so a later fault that hides who they are changes nothing."""
        if self.status.phase == "started" and self.status.settled:
            self._known = self.started(report)

    def started(self, report: DriverReport) -> StartedRuntime | None:
        """None while a new mask can still take effect. Calls into no driver."""
        found = self._read(report)
        return (self._known or found) if found is not None and found.visible is None else found

    def _read(self, report: DriverReport) -> StartedRuntime | None:
        runtime, vendor = self.status, self._vendor
        if runtime.phase != "started":
            # A start that found no device leaves no trace, yet frameworks remember the failure.
            hidden = any(vendor.pinning.visibility(mask, report).visible == () for mask in self._while_loaded)
            return StartedRuntime((), certain=False) if hidden and report.readings else None
        masks = [vendor.pinning.visibility(mask, report) for mask in self._around_start]
        first = masks[0]
        seen = None if runtime.identities is None else vendor.pinning.identify(runtime.identities, report)
        if vendor.one_per_process:
            return StartedRuntime(
                seen, taken_from=first.allowed if len({m.allowed for m in masks}) == 1 else None
            )
        if (
            seen is None
            and len({m.visible for m in masks}) == 1
            and _could_be(first.visible, runtime, report)
        ):
            return StartedRuntime(
                first.visible, all(mask.ordered for mask in masks), mask=self._around_start[-1]
            )
        return StartedRuntime(seen, mask=self._around_start[-1])


def _could_be(visible: tuple[str, ...] | None, runtime: RuntimeStatus, report: DriverReport) -> bool:
    """While the driver's list is broken, a mask can seem to hide what the runtime really has."""
    is_whole = bool(report.readings) and all(finding.severity != "error" for finding in report.findings)
    if visible is None or not (visible or is_whole):
        return False
    return runtime.identities is None or len(runtime.identities) == len(visible)
