"""The pins in force in this process."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace

from accel_widget.model import Device, Pin, PinError
from accel_widget.session.identity import Mark, marks
from accel_widget.session.latch import Watch
from accel_widget.session.reply import Reply, pin_reply, unpin_reply
from accel_widget.session.selection import passed_over, select
from accel_widget.session.standing import Origin, Pinned, Standing
from accel_widget.session.variables import Variables, mask_of, without_borrowed
from accel_widget.software import xla
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Mask, Report, Runtime, Visibility


@dataclass(frozen=True)
class Outcome:
    pin: Pin
    reply: Reply
    # Lines of the reply that a caller who shows none of it must still pass on.
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    """The devices of a pin, in the order in which the runtime will list them."""

    standing: Standing
    devices: tuple[Device, ...]
    # False for `pin all`, which prefers no device to another.
    claimed: bool = True

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(device.id for device in self.devices)


def nothing_pinned(line: str) -> Outcome:
    return Outcome(Pin((), (), {}), Reply((line,)))


class Pins:
    def __init__(
        self, environ: MutableMapping[str, str], launch: Mapping[str, str], *, real: bool = True
    ) -> None:
        """Where `real` is false, this process's runtimes and frameworks are left out of it."""
        self.environ = environ
        self.lock = threading.RLock()
        self._variables = Variables(environ)
        self._real = real
        # Vendors that share a torch type with another, which is the one that torch means by it.
        self.not_in_torch: Collection[str] = ()
        self._records: dict[str, Pinned] = {}
        self._allocations: dict[str, Visibility] = {}
        self._launch = {name: mask_of(vendor, launch) for name, vendor in VENDORS.items()}
        self._watches = {
            name: Watch(vendor, self._launch[name], vendor.runtime if real else lambda: Runtime("absent"))
            for name, vendor in VENDORS.items()
        }

    def state(self) -> object:
        """A value that changes whenever a pin in force may have come undone."""
        with self.lock:
            return [
                (mask_of(VENDORS[name], self.environ), self._watches[name].runtime) for name in self._records
            ]

    def claims(self, reports: Sequence[Report]) -> tuple[Mark, ...]:
        """The devices of the pins in force, whether or not their driver lists them now."""
        with self.lock:
            undone = {standing.vendor.name for standing in self.standings(reports) if standing.pin is None}
            return tuple(m for name, pin in self._records.items() if name not in undone for m in pin.claims)

    @property
    def has_started_unpinned(self) -> bool:
        return not self._records and any(watch.runtime.phase == "started" for watch in self._watches.values())

    def look(self, vendors: Sequence[str]) -> None:
        """Check whether runtimes have started. Not for the reader thread, since it may call a driver."""
        with self.lock:
            for name in vendors:
                self._watches[name].look(mask_of(VENDORS[name], self.environ))

    def standings(self, reports: Sequence[Report]) -> list[Standing]:
        with self.lock:
            unpinned = {**self._unpinned(), **self._variables.unshielded()}
            return [
                Standing(
                    VENDORS[report.vendor],
                    report,
                    self._launch[report.vendor],
                    self._allocation(report),
                    mask_of(VENDORS[report.vendor], self.environ),
                    self._watches[report.vendor].latch(report),
                    self._records.get(report.vendor),
                    unpinned,
                    report.vendor not in self.not_in_torch,
                )
                for report in reports
            ]

    def fresh_standings(self, reports: Sequence[Report]) -> dict[str, Standing]:
        """After a look, by vendor, and without the vendors that turned out to be absent."""
        with self.lock:
            self.look([report.vendor for report in reports])
            found = self.standings(
                [r for r in reports if r.readings or _has_fault(r) or r.vendor in self._records]
            )
            return {standing.vendor.name: standing for standing in found}

    def _allocation(self, report: Report) -> Visibility:
        """Once the launch mask has been matched to devices, a later fault does not unsettle that."""
        found = VENDORS[report.vendor].visibility(self._launch[report.vendor], report)
        if found.allowed:
            self._allocations[report.vendor] = found
        return self._allocations.get(report.vendor, found) if found.allowed is None else found

    def target(self, words: Sequence[str], reports: Sequence[Report]) -> Target | Outcome:
        """What the words name, or the outcome where they ask for nothing to be done."""
        standings = self.fresh_standings(reports)
        reports = [standing.report for standing in standings.values()]
        devices = [device for standing in standings.values() for device in standing.devices]
        if not devices and (outcome := _without_devices(words, reports)):
            return outcome
        selection = select(words, devices, list(standings), passed_over(reports))
        standing = standings[selection.vendor]
        if selection.devices is None and not standing.vendor.variables:
            return nothing_pinned(
                f"{standing.vendor.title} has no mask, so all its devices are always visible."
            )
        chosen = standing.whole_allocation() if selection.devices is None else selection.devices
        ordered = tuple(standing.vendor.in_runtime_order(chosen, standing.report))
        return Target(standing, ordered, claimed=selection.devices is not None)

    def apply(
        self, target: Target, reports: Sequence[Report], *, force: bool, origin: Origin, lasting: bool
    ) -> Outcome:
        """Call it under the same hold of the lock as made the target."""
        standing, vendor, earlier = target.standing, target.standing.vendor, target.standing.record
        plan = standing.plan_pin(target.devices, force=force)
        if standing.is_too_late(plan):
            advice = f"put `{standing.magic(target.devices)}` in the first cell, before any import or code"
            raise standing.too_late(
                f"pin {','.join(target.ids) or 'none'}",
                f"Restart the kernel, and {advice} that uses the devices.",
            )
        variables = {
            **without_borrowed(plan.variables, vendor, reports),
            **(
                xla.follow_pin(self.environ, vendor.xla_type, len(target.devices))
                if standing.in_torch
                else {}
            ),
        }
        self._variables.lower_shields()
        first = {**self._variables.read(variables), **self._unpinned()}
        saved = {name: first[name] for name in (*(earlier.saved if earlier else ()), *variables)}
        late = earlier.late if earlier else standing.latch is not None
        written = {**standing.mask, **variables}
        claims = marks(target.devices) if target.claimed else ()
        replaced = earlier.code_pin if earlier and origin == "click" else None
        self._records[vendor.name] = Pinned(
            target.ids, saved, written, late, origin, claims, lasting, replaced
        )
        variables |= self._write(variables, reports)
        names = standing.torch_names(target.ids, written)
        reply = pin_reply(target.devices, names, replace(plan, variables=variables), standing)
        return Outcome(Pin(target.ids, tuple(names.values()), variables), reply)

    def unpin(self, reports: Sequence[Report], vendors: Collection[str] = VENDORS) -> Reply:
        """Undo the pins of these vendors: all of them, or none."""
        with self.lock:
            standings = [
                s for name, s in self.fresh_standings(reports).items() if name in vendors and s.record
            ]
            for standing in standings:
                if standing.is_too_late_to_unpin:
                    advice = (
                        "Leave the pin out of the first cell, run %accel unpin --on-restart, and restart."
                    )
                    raise standing.too_late("unpin", advice)
            restored: dict[str, str | None] = {}
            for standing in standings:
                restored.update(self._records.pop(standing.vendor.name).saved)
            # A variable that two vendors' pins wrote goes back with the last of them.
            restored = {name: old for name, old in restored.items() if name not in self._unpinned()}
            if standings:
                self._variables.lower_shields()
                self._write(restored, reports)
            return unpin_reply(restored)

    def _unpinned(self) -> Mask:
        """The variables of the pins in force, as they were before any of them."""
        return {name: old for record in self._records.values() for name, old in record.saved.items()}

    def _write(self, variables: Mask, reports: Sequence[Report]) -> Mask:
        """Returns what else had to be written to keep other vendors as they are."""
        self._variables.write(variables)
        shields = self._variables.raise_shields(reports, self._records, self._unpinned())
        for report in reports:
            vendor = VENDORS[report.vendor]
            self._watches[vendor.name].rewritten(mask_of(vendor, self.environ))
            if self._real:
                vendor.mask_changed()
        return shields


def _has_fault(report: Report) -> bool:
    return any(finding.severity != "info" for finding in report.findings)


def no_device_error(reports: Sequence[Report]) -> PinError:
    causes = " ".join(f"{f.message} {f.fix}" for report in reports for f in report.findings)
    return PinError(f"No device can be pinned. {causes}")


def _without_devices(words: Sequence[str], reports: Sequence[Report]) -> Outcome | None:
    """None if there is still a variable to write: `none` can hide what a broken driver does not list."""
    keyword = " ".join(words).lower()
    if reports and keyword.rpartition(":")[2] == "none":
        return None
    if reports:
        raise no_device_error(reports)
    if keyword not in ("all", "none"):
        raise PinError(f"There is no device {words[0]!r}: this machine has no accelerator.")
    return nothing_pinned("This machine has no accelerator, so there is nothing to pin.")
