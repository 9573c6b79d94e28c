"""Pins together with this kernel's record: what it claims, and what outlasts a restart."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from accel_widget import log
from accel_widget.model import Device, Finding, Pin, PinError
from accel_widget.session.clicks import Click, after_click
from accel_widget.session.identity import marks
from accel_widget.session.pins import Outcome, Pins, Target, no_device_error, nothing_pinned
from accel_widget.session.record import Saved
from accel_widget.session.reply import Reply
from accel_widget.session.selection import auto_vendor
from accel_widget.session.standing import Origin, Standing
from accel_widget.session.store import Store, is_running
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Report
from accel_widget.wording import listed

if TYPE_CHECKING:
    from accel_widget.session.auto import Shortage
    from accel_widget.session.request import Request

_WHEN = (
    "After a restart, it applies when %load_ext accel_widget runs. To load that in every kernel, add\n"
    "c.InteractiveShellApp.extensions.append('accel_widget') to ipython_config.py."
)
_LATER = " after the restart"
_CODE_WINS = "The present pin was made in code. Change that line too, or it pins again when it runs."
_AUTO_KEEPS = "When pin auto runs again, it keeps this choice if that meets its request."


class Choices:
    def __init__(self, pins: Pins, store: Store) -> None:
        self._pins = pins
        self.store = store
        # Why a saved pin is not in force, by vendor, until the user pins or unpins.
        self.unrestored: dict[str, Finding] = {}
        # Vendors for which the user wants no pin after a restart, though it is too late to unpin now.
        self._unwanted: set[str] = set()

    def claims(self, devices: Sequence[Device]) -> dict[str, list[str]]:
        """Who else has pinned each device, now or for after a restart. Safe in the reader thread."""
        found: dict[str, list[str]] = {}
        for record in self.store.others():
            if is_running(record):
                who = record.notebook or f"PID {record.pid}"
            else:
                who = f"{record.notebook or 'a kernel'} before its restart"
            for id_ in {device.id for mark in record.claimed if (device := mark.find(devices))}:
                found.setdefault(id_, []).append(who)
        return found

    def warnings_about(self, target: Target) -> tuple[str, ...]:
        """Who else has pinned its devices, and what is wrong with them."""
        others = self.claims(target.standing.devices)
        shared = [f"{id_} is also pinned by {', '.join(others[id_])}." for id_ in target.ids if id_ in others]
        working = [device for device in target.devices if device.state != "unavailable"]
        faults = [f for device in working for f in target.standing.faults_of(device) if f.severity == "error"]
        return (*shared, *dict.fromkeys(f"{fault.message} {fault.fix}" for fault in faults))

    def waits_for_restart(self, standing: Standing) -> bool:
        """Whether a click can no longer change the pin in force, but can change the one after a restart."""
        return standing.latch is not None and self.store.is_lasting

    def after_restart(self, standing: Standing) -> tuple[str, ...] | None:
        """The pin after a restart, if any. Until the user chooses, a pin in code is taken to run again."""
        if saved := self._saved_for(standing):
            found = [mark.find(standing.devices) or mark for mark in saved.devices]
            return tuple(device.id for device in found)
        in_code = standing.record is not None and standing.record.in_code
        return standing.pin if in_code and standing.vendor.name not in self._unwanted else None

    def pin(
        self, words: Sequence[str], reports: Sequence[Report], *, force: bool, on_restart: bool
    ) -> Outcome:
        with self._pins.lock:
            target = self._pins.target(words, reports)
            if isinstance(target, Outcome):
                return target
            if on_restart:
                self._check_lasting(target)
            return self._pin(target, reports, "code", force=force, lasting=on_restart)

    def pin_free(
        self,
        vendor: str | None,
        request: Request,
        reports: Sequence[Report],
        *,
        on_restart: bool,
        click: bool = False,
    ) -> Outcome | Shortage:
        from accel_widget.session import auto

        self.store.tidy()  # Before the lock, for which other kernels wait.
        with self.store.locked(), self._pins.lock:
            standings = self._pins.fresh_standings(reports)
            if not standings and request.or_cpu:
                return nothing_pinned("This machine has no accelerator, so your code runs on the CPU.")
            if not standings:
                raise PinError("This machine has no accelerator. To carry on without one, add --or-cpu.")
            standing = standings[auto_vendor(vendor, list(standings.values()))]
            if not standing.devices:
                raise no_device_error([standing.report])
            if not standing.vendor.variables and request.or_cpu:
                return nothing_pinned(f"{standing.vendor.title} has no mask, so there is nothing to pin.")
            last = [mark.find(standing.devices) for mark in self.store.open().last_choice]
            can_defer = (on_restart or click) and self.store.is_lasting
            # A processor's own graphics is no reason to stop a notebook that can do without.
            can_do_without = request.or_cpu and all(r.integrated for r in standing.report.readings)
            is_chosen = standing.record is not None and standing.record.lasting
            try:
                chosen = auto.choose(
                    replace(standing, latch=None) if can_defer else standing,
                    request,
                    self.claims(standing.devices),
                    list(filter(None, last)) if all(last) else [],
                    (self.after_restart(standing) or ()) if is_chosen else (),
                )
            except PinError as error:
                if not can_do_without:
                    raise
                log.swallowed()
                chosen = auto.Shortage(0, str(error))
            if isinstance(chosen, auto.Shortage):
                line = "This machine has only an integrated GPU, which does not fit, so nothing is pinned."
                return nothing_pinned(line) if can_do_without else chosen
            target = Target(standing, chosen)
            if on_restart:
                self._check_lasting(target)
            origin: Origin = "click" if click else "auto"
            return self._pin(target, reports, origin, force=False, lasting=on_restart or click, choice=chosen)

    def click(self, click: Click, device: str, reports: Sequence[Report]) -> Reply:
        """Act on a card's button. If it is too late, the pin after a restart changes."""
        with self._pins.lock:
            standings = self._pins.fresh_standings(reports).values()
            standing = next((standing for standing in standings if device in standing.readings), None)
            if standing is None:
                raise PinError(f"There is no device {device!r} any more.")
            self.store.open()
            waits = self.waits_for_restart(standing)
            before = (self.after_restart(standing) if waits else standing.pin) or ()
            ids = after_click(click, device, before, standing)
            if not ids and click != "unpin":
                raise PinError(f"{device} cannot be pinned together with {listed(before)}.")
            if not ids and waits:
                return self._forget([standing], reports)
            if not ids:
                return self.unpin(reports, [standing.vendor.name], on_restart=False)
            if waits and set(ids) == set(standing.pin or ()):
                return self._cancel([standing], reports)
            target = self._pins.target(ids, reports)
            assert isinstance(target, Target)
            # The devices that are pinned already may have needed --force.
            force = all(new.allocated for new in target.devices if new.id not in before)
            try:
                return self._pin(target, reports, "click", force=force, lasting=True).reply
            except PinError as error:
                if click != "unpin":
                    raise
                raise PinError(f"{error} To undo the whole pin: %accel unpin") from None

    def cancel(self, reports: Sequence[Report]) -> Reply:
        """Take back whatever a restart would change."""
        with self._pins.lock:
            self.store.open()
            standings = self._pins.fresh_standings(reports).values()
            return self._cancel(list(filter(self.waits_for_restart, standings)), reports)

    def unpin(
        self, reports: Sequence[Report], vendors: Collection[str] = VENDORS, *, on_restart: bool
    ) -> Reply:
        with self._pins.lock:
            standings = [s for name, s in self._pins.fresh_standings(reports).items() if name in vendors]
            saved = [saved for saved in self.store.open().saved if saved.vendor in vendors]
            if on_restart and any(standing.is_too_late_to_unpin for standing in standings):
                return self._forget(standings, reports)
            reply = self._pins.unpin(reports, vendors)
            if saved or self.store.own.claims:
                self.note(reports, dict.fromkeys(vendors))
            lines = _dropped([id_ for standing in standings for id_ in standing.pin or ()], ())
            for forgotten in saved:
                lines.append(f"The pin of {_ids(forgotten)} that was saved for a restart is forgotten.")
            return self._with(reply, *lines)

    def _pin(
        self,
        target: Target,
        reports: Sequence[Report],
        origin: Origin,
        *,
        force: bool,
        lasting: bool,
        choice: Sequence[Device] | None = None,
    ) -> Outcome:
        standing, present = target.standing, target.standing.record
        self.store.open()
        lasting = lasting and self.store.is_lasting
        earlier = self._saved_for(standing)
        saved = {standing.vendor.name: _saved(target) if lasting else None}
        if lasting and standing.is_too_late(standing.plan_pin(target.devices, force=force)):
            return self._save(target, reports, choice)
        if origin == "auto" and not lasting and present and standing.pin == target.ids:
            # It changes nothing now, so it leaves alone what the user has chosen for after a restart.
            saved, earlier = {}, None
        stays_saved = not saved and present is not None and present.lasting
        outcome = self._pins.apply(
            target, reports, force=force, origin=origin, lasting=lasting or stays_saved
        )
        when = [_WHEN] if self.note(reports, saved, choice) and lasting else []
        was_restored = present is not None and present.origin == "restored"
        before, notices = list(standing.pin or ()), []
        if earlier and (not lasting or (was_restored and standing.pin != target.ids)):
            old = f"the {'restored' if was_restored else 'saved'} pin of {_ids(earlier)}"
            notices.append(f"This replaces {old}.{'' if lasting else ' A pin made in code is not restored.'}")
        elif earlier:
            before += [mark.id for mark in earlier.devices]
        reply = replace(outcome.reply, warnings=(*outcome.reply.warnings, *self.warnings_about(target)))
        reply = self._with(reply, *_dropped(before, target.ids), *notices, *when)
        return Outcome(outcome.pin, reply, tuple(notices))

    def _save(self, target: Target, reports: Sequence[Report], choice: Sequence[Device] | None) -> Outcome:
        standing = target.standing
        dropped = _dropped(self.after_restart(standing) or (), target.ids, _LATER)
        if not self.note(reports, {standing.vendor.name: _saved(target)}, choice):
            raise PinError(" ".join(["The pin could not be saved.", *self.store.warnings()]))
        line = f"Saved {listed(target.ids)} for after a restart. {standing.keeps}."
        warnings = (*about_the_code(standing, target.ids), *self.warnings_about(target))
        reply = self._with(Reply((line, *dropped, _WHEN), warnings))
        return Outcome(Pin(target.ids, (), {}), reply, reply.lines)

    def _forget(self, standings: Sequence[Standing], reports: Sequence[Report]) -> Reply:
        dropped = _dropped([id_ for s in standings for id_ in self.after_restart(s) or ()], (), _LATER)
        self.note(reports, dict.fromkeys(standing.vendor.name for standing in standings))
        self._unwanted |= {standing.vendor.name for standing in standings}
        keeps = " ".join(f"{standing.keeps}." for standing in standings if standing.latch)
        warnings = tuple(warning for standing in standings for warning in about_the_code(standing, None))
        return self._with(Reply((f"No pin will be restored after a restart. {keeps}", *dropped), warnings))

    def _cancel(self, standings: Sequence[Standing], reports: Sequence[Report]) -> Reply:
        saved: dict[str, Saved | None] = {}
        dropped = []
        for standing in standings:
            dropped += _dropped(self.after_restart(standing) or (), standing.pin or (), _LATER)
            saved[standing.vendor.name] = None
            if standing.record and standing.record.lasting and standing.pin is not None:
                saved[standing.vendor.name] = _saved(_present(standing))
        self.note(reports, saved)
        return self._with(Reply(("Cancelled: a restart will not change the pin.", *dropped)))

    def _check_lasting(self, target: Target) -> None:
        if not self.store.is_lasting:
            raise PinError(
                "This kernel has no identity that outlasts a restart, so no pin can be saved for it. "
                f"Put this line in the first cell instead: {target.standing.magic(target.devices)}"
            )

    def _saved_for(self, standing: Standing) -> Saved | None:
        return next((saved for saved in self.store.own.saved if saved.vendor == standing.vendor.name), None)

    def note(
        self,
        reports: Sequence[Report],
        saved: Mapping[str, Saved | None],
        choice: Sequence[Device] | None = None,
    ) -> bool:
        """Write the record: the pins in force as claims, and these changes to what is saved."""
        for name in saved:
            self.unrestored.pop(name, None)
            self._unwanted.discard(name)
        before = self.store.open()
        record = replace(
            before,
            claims=self._pins.claims(reports),
            last_choice=before.last_choice if choice is None else marks(choice),
            saved=tuple(filter(None, {**{item.vendor: item for item in before.saved}, **saved}.values())),
        )
        return self.store.write(record)

    def _with(self, reply: Reply, *lines: str) -> Reply:
        return Reply((*reply.lines, *lines), (*reply.warnings, *self.store.warnings()))


def about_the_code(standing: Standing, after_restart: Sequence[str] | None) -> tuple[str, ...]:
    """What the line that made the present pin will do to another one, when it runs after the restart."""
    if standing.record is None or not standing.record.in_code:
        return ()
    as_many = after_restart is not None and len(after_restart) == len(standing.record.devices)
    return (_AUTO_KEEPS if standing.record.origin == "auto" and as_many else _CODE_WINS,)


def _present(standing: Standing) -> Target:
    assert standing.record is not None
    by_id = {device.id: device for device in standing.devices}
    if gone := [id_ for id_ in standing.record.devices if id_ not in by_id]:
        raise PinError(f"There is no device {gone[0]!r} any more.")
    return Target(
        standing, tuple(by_id[id_] for id_ in standing.record.devices), bool(standing.record.claims)
    )


def _saved(target: Target) -> Saved:
    standing, force = target.standing, not all(device.allocated for device in target.devices)
    return Saved(standing.vendor.name, marks(target.devices), force, standing.layout, target.claimed)


def _ids(saved: Saved) -> str:
    return listed(mark.id for mark in saved.devices)


def _dropped(before: Sequence[str], after: Sequence[str], when: str = "") -> list[str]:
    ids = [id_ for id_ in dict.fromkeys(before) if id_ not in after]
    return [f"No longer pinned{when}: {listed(ids)}."] if ids else []
