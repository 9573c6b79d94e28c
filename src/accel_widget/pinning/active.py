"""Step 4 of a pin: applies it. The pins that are in force in this process are kept here."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence

from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.model import Pin
from accel_widget.pinning.choose import Choice
from accel_widget.pinning.describe import describe
from accel_widget.pinning.identity import DeviceIdentity, identities
from accel_widget.pinning.reply import PinResult, pin_reply
from accel_widget.pinning.runtime import RuntimeWatcher
from accel_widget.pinning.variables import Variables, mask_of, without_borrowed
from accel_widget.state import ActivePin, Origin, VendorState
from accel_widget.vendors import VENDORS
from accel_widget.vendors.pinning import Mask, PinPlan, Visibility
from accel_widget.vendors.readings import DriverReport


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

    def take_in(self, reports: Sequence[DriverReport]) -> dict[str, VendorState]:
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
        mask, launch = mask_of(vendor, self.environ), self._launch[vendor.name]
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
