"""Step 4 of a pin: writes the variables, and follows each runtime up to its start."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence

from accel_widget import log
from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.model import Pin, PinError
from accel_widget.pinning.choose import Choice
from accel_widget.pinning.describe import describe
from accel_widget.pinning.identity import DeviceIdentity, identities
from accel_widget.pinning.reply import PinResult, pin_reply
from accel_widget.state import ActivePin, Origin, StartedRuntime, VendorState
from accel_widget.vendors import VENDORS, Vendor
from accel_widget.vendors.pinning import Mask, PinPlan, RuntimeStatus, Visibility
from accel_widget.vendors.readings import DriverReport


def mask_of(vendor: Vendor, environ: Mapping[str, str | None]) -> Mask:
    return {name: environ.get(name) for name in vendor.variables}


def without_borrowed(variables: Mask, vendor: Vendor, reports: Sequence[DriverReport]) -> Mask:
    """Leave out what belongs to another vendor that is present."""
    others = [VENDORS[r.vendor] for r in reports if r.vendor != vendor.name and r.readings]
    theirs = {name for other in others for name in other.variables}.intersection(vendor.borrowed_variables)
    return {name: value for name, value in variables.items() if name not in theirs}


class Variables:
    """A vendor may read another's variable where its own is unset. So that a pin of the other leaves its
    devices as they were, its own is then set too: a side effect of the pin.
    """

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        self.environ = environ
        # For each side effect: its value before, and ours.
        self._side_effects: dict[str, tuple[str | None, str | None]] = {}

    def read(self, names: Iterable[str]) -> Mask:
        return {name: self.environ.get(name) for name in names}

    def write(self, mask: Mask) -> None:
        for name, value in mask.items():
            if value is None:
                self.environ.pop(name, None)
            else:
                self.environ[name] = value

    def before_side_effects(self) -> Mask:
        """The earlier values of those variables, but for those that the user has set since."""
        return {
            name: old for name, (old, ours) in self._side_effects.items() if self.environ.get(name) == ours
        }

    def undo_side_effects(self) -> None:
        self.write(self.before_side_effects())
        self._side_effects = {}

    def keep_other_vendors(
        self, reports: Sequence[DriverReport], pinned: Collection[str], unpinned: Mask
    ) -> Mask:
        """`unpinned` holds what the pins' variables were before them. Returns what was written."""
        for report in reports:
            vendor = VENDORS[report.vendor]
            if vendor.name in pinned or not set(vendor.borrowed_variables) & set(unpinned):
                continue
            now = mask_of(vendor, self.environ)
            before = mask_of(vendor, {**now, **unpinned})
            visible = vendor.pinning.visibility(before, report).visible
            if visible is None or visible == vendor.pinning.visibility(now, report).visible:
                continue
            by_id = {device.id: device for device in report.devices}
            with log.suppress(PinError):  # The cards then show what the vendor is left with.
                plan = vendor.pinning.plan([by_id[id_] for id_ in visible], (before, before), report)
                own = without_borrowed(plan.variables, vendor, reports)
                self._side_effects |= {name: (now[name], value) for name, value in own.items()}
                self.write(own)
        return {name: ours for name, (_, ours) in self._side_effects.items()}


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


class ActivePins:
    def __init__(
        self, environ: MutableMapping[str, str], launch: Mapping[str, str], *, real: bool = True
    ) -> None:
        """Where `real` is false, this process's runtimes and frameworks are left out of it."""
        self.environ = environ
        self.lock = threading.RLock()
        self._variables = Variables(environ)
        self._real = real
        # All by vendor.
        self._pins: dict[str, ActivePin] = {}
        self._claims: dict[str, tuple[DeviceIdentity, ...]] = {}
        self._allocations: dict[str, Visibility] = {}
        self._remembered: dict[str, DriverReport] = {}
        self._launch = {name: mask_of(vendor, launch) for name, vendor in VENDORS.items()}
        self._watchers = {
            name: RuntimeWatcher(vendor, self._launch[name]) for name, vendor in VENDORS.items()
        }
        self._not_in_torch: Collection[str] = ()

    def watch_runtimes(self, vendors: Iterable[str]) -> None:
        """Note whether runtimes have started. Not for the reader thread, since it may call a driver."""
        with self.lock:
            for name in vendors if self._real else ():
                self._watchers[name].update(mask_of(VENDORS[name], self.environ))

    def remember(self, reports: Sequence[DriverReport]) -> None:
        """Keep the devices of the launch mask and of a runtime, so that a later fault does not hide them."""
        with self.lock:
            for report in reports:
                self._watchers[report.vendor].remember(report)
                if self._remembered.get(report.vendor) is report:
                    continue
                self._remembered[report.vendor] = report
                found = VENDORS[report.vendor].pinning.visibility(self._launch[report.vendor], report)
                if found.allowed:
                    self._allocations[report.vendor] = found

    def update(self, reports: Sequence[DriverReport]) -> dict[str, VendorState]:
        """For a command, with new reports. Returns the states of the vendors that are there."""
        with self.lock:
            self.watch_runtimes(report.vendor for report in reports)
            self.remember(reports)
            self._not_in_torch = _not_in_torch(reports) if self._real else ()
            there = [r for r in reports if r.readings or r.has_fault or r.vendor in self._pins]
            return {state.vendor.name: state for state in self.states(there)}

    def states(self, reports: Sequence[DriverReport]) -> list[VendorState]:
        """Safe in the reader thread."""
        with self.lock:
            unpinned = {**self._before_any_pin(), **self._variables.before_side_effects()}
            return [self._state(report, unpinned) for report in reports]

    def _state(self, report: DriverReport, unpinned: Mask) -> VendorState:
        vendor = VENDORS[report.vendor]
        mask = mask_of(vendor, self.environ)
        launch = self._launch[vendor.name]
        current = vendor.pinning.visibility(mask, report)
        allocation = current if mask == launch else vendor.pinning.visibility(launch, report)
        return describe(
            vendor,
            report,
            launch=launch,
            mask=mask,
            unpinned=mask_of(vendor, {**mask, **unpinned}),
            allocation=self._allocations.get(vendor.name, allocation)
            if allocation.allowed is None
            else allocation,
            current=current,
            runtime=self._watchers[vendor.name].started(report),
            active_pin=self._pins.get(vendor.name),
            in_torch=vendor.name not in self._not_in_torch,
        )

    def fingerprint(self) -> object:
        """A value that changes whenever a pin may have come undone."""
        with self.lock:
            return [
                (mask_of(VENDORS[name], self.environ), self._watchers[name].status) for name in self._pins
            ]

    def claims(self, states: Iterable[VendorState]) -> tuple[DeviceIdentity, ...]:
        """The devices of the pins in force, but for those that `states` show to have come undone."""
        with self.lock:
            undone = {state.vendor.name for state in states if state.pin is None}
            return tuple(device for name in self._pins if name not in undone for device in self._claims[name])

    def has_started(self, vendor: str) -> bool:
        return self._watchers[vendor].status.phase == "started"

    @property
    def has_started_unpinned(self) -> bool:
        return not self._pins and any(map(self.has_started, self._watchers))

    def apply(
        self,
        choice: Choice,
        plan: PinPlan,
        reports: Sequence[DriverReport],
        origin: Origin,
        *,
        is_saved: bool,
    ) -> PinResult:
        """Call it under the same hold of the lock as made the choice."""
        state, vendor, earlier = choice.state, choice.state.vendor, choice.state.active_pin
        variables = dict(without_borrowed(plan.variables, vendor, reports))
        if state.in_torch:
            variables |= torch_xla.follow_pin(self.environ, vendor.platform, len(choice.devices))
        self._variables.undo_side_effects()
        first = {**self._variables.read(variables), **self._before_any_pin()}
        pin = self._pins[vendor.name] = ActivePin(
            choice.ids,
            previous={name: first[name] for name in (*(earlier.previous if earlier else ()), *variables)},
            written={**state.mask, **variables},
            after_start=earlier.after_start if earlier else state.runtime is not None,
            origin=origin,
            claimed=choice.claimed,
            is_saved=is_saved,
            replaced=earlier.code_pin if earlier and origin == "click" else None,
        )
        self._claims[vendor.name] = identities(choice.devices) if choice.claimed else ()
        variables |= self._write(variables, reports)
        names = state.torch_names(choice.ids, pin.written)
        reply = pin_reply(choice.devices, names, plan._replace(variables=variables), state)
        return PinResult(Pin(choice.ids, tuple(names.values()), variables), reply)

    def undo(self, vendors: Iterable[str], reports: Sequence[DriverReport]) -> Mask:
        """Returns the variables that it has restored."""
        undone = [self._pins.pop(name) for name in vendors]
        # A variable that two vendors' pins wrote goes back with the last of them.
        still_pinned = self._before_any_pin()
        restored = {n: old for pin in undone for n, old in pin.previous.items() if n not in still_pinned}
        if undone:
            self._variables.undo_side_effects()
            self._write(restored, reports)
        return restored

    def _before_any_pin(self) -> Mask:
        return {name: old for pin in self._pins.values() for name, old in pin.previous.items()}

    def _write(self, variables: Mask, reports: Sequence[DriverReport]) -> Mask:
        """Returns what else had to be written to keep other vendors as they are."""
        self._variables.write(variables)
        side_effects = self._variables.keep_other_vendors(reports, self._pins, self._before_any_pin())
        for report in reports:
            vendor = VENDORS[report.vendor]
            self._watchers[vendor.name].rewritten(mask_of(vendor, self.environ))
            if self._real:
                vendor.pinning.mask_changed()
        return side_effects


def _not_in_torch(reports: Sequence[DriverReport]) -> set[str]:
    """Two vendors can share a device type, as cuda is shared, but one build of torch means only one."""
    present = [report for report in reports if report.readings]
    counts = Counter(VENDORS[report.vendor].torch_type for report in present)
    rivals = [report for report in present if counts[VENDORS[report.vendor].torch_type] > 1]
    torch = torch_build() if rivals else None
    meant = {r.vendor for r in rivals if torch and VENDORS[r.vendor].software.works_with(torch)}
    meant = meant or {r.vendor for r in rivals if not all(reading.integrated for reading in r.readings)}
    return {report.vendor for report in rivals} - meant
