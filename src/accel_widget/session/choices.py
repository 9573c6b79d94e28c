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
from accel_widget.session.store import Store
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
            if record.restarted:
                who = f"{record.notebook or 'a kernel'} before its restart"
            else:
                who = record.notebook or f"PID {record.pid}"
            claimed = (*record.claims, *record.lasting_claims)
            for id_ in {device.id for mark in claimed if (device := mark.find(devices))}:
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
        if self._saved_for(standing):
            return self._saved_ids(standing)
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
            try:
                chosen = auto.choose(
                    replace(standing, latch=None) if can_defer else standing,
                    request,
                    self.claims(standing.devices),
                    list(filter(None, last)) if all(last) else [],
                    self._saved_ids(standing),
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
                ids = standing.pin or ()  # In the order that the runtime has.
            target = self._pins.target(ids, reports)
            assert isinstance(target, Target)
            # A click never goes outside the allocation, but keeps what --force has pinned there.
            for new in target.devices:
                if new.id not in (*before, *(standing.pin or ())):
                    standing.check_allocated(new)
            try:
                return self._pin(target, reports, "click", force=True, lasting=True).reply
            except PinError as error:
                if click != "unpin":
                    raise
                raise PinError(f"{error} To undo the whole pin: %accel unpin") from None

    def cancel(self, reports: Sequence[Report]) -> Reply:
        """Take back whatever a restart would change."""
        with self._pins.lock:
            self.store.open()
            saved: dict[str, Saved | None] = {}
            lines = ["Cancelled: a restart will not change the pin."]
            for standing in filter(self.waits_for_restart, self._pins.fresh_standings(reports).values()):
                lines += _dropped(self.after_restart(standing) or (), standing.pin or (), _LATER)
                saved[standing.vendor.name] = None
                if standing.record and standing.pin is not None:
                    if standing.record.lasting:
                        saved[standing.vendor.name] = _saved(_present(standing))
                    else:
                        lines.append(
                            f"The pin of {listed(standing.pin)} comes back when its line runs again."
                        )
            self.note(reports, saved)
            return self._with_store_warnings(Reply(tuple(lines)))

    def unpin(
        self, reports: Sequence[Report], vendors: Collection[str] = VENDORS, *, on_restart: bool
    ) -> Reply:
        """With `on_restart`, a vendor for which it is too late only has its saved pin forgotten."""
        with self._pins.lock:
            self.store.open()
            standings = [s for name, s in self._pins.fresh_standings(reports).items() if name in vendors]
            late = {s.vendor.name: s for s in standings if on_restart and s.is_too_late_to_unpin}
            vendors = [name for name in vendors if name not in late]
            pinned = [s for s in standings if s.record and s.vendor.name in vendors]
            saved = [saved for saved in self.store.own.saved if saved.vendor in vendors]
            lines = list(self._pins.unpin(reports, vendors).lines) if pinned or not late else []
            lines += _dropped([id_ for standing in pinned for id_ in standing.pin or ()], ())
            lines += [f"The pin of {_ids(item)} that was saved for a restart is forgotten." for item in saved]
            if saved or self.store.own.claims or self.store.own.lasting_claims:
                self.note(reports, dict.fromkeys(vendors))
            later = self._forget(list(late.values()), reports) if late else Reply(())
            return self._with_store_warnings(Reply((*lines, *later.lines), later.warnings))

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
        """`lasting` also saves it for a restart, which is all that can be done if it is too late."""
        standing = target.standing
        self.store.open()
        lasting = lasting and self.store.is_lasting
        if lasting and standing.is_too_late(standing.plan_pin(target.devices, force=force)):
            return self._save(target, reports, choice)
        earlier, saved_ids = self._saved_for(standing), self._saved_ids(standing)
        # Where auto has kept a pin, it leaves alone what the user has chosen for after a restart.
        is_kept = origin == "auto" and not lasting and target.ids in (standing.pin, saved_ids)
        is_saved = lasting or (is_kept and target.ids == saved_ids)
        outcome = self._pins.apply(target, reports, force=force, origin=origin, lasting=is_saved)
        changes = {} if is_kept else {standing.vendor.name: _saved(target) if lasting else None}
        is_written = self.note(reports, changes, choice)

        notices = _replaces(earlier, target, lasting=lasting) if earlier and not is_kept else ()
        dropped = _dropped([*(standing.pin or ()), *(saved_ids if lasting else ())], target.ids)
        when = [_WHEN] if lasting and is_written else []
        warnings = [*outcome.reply.warnings, *self.warnings_about(target)]
        warnings += about_the_code(standing, target.ids) if origin == "click" and lasting else ()
        reply = Reply((*outcome.reply.lines, *dropped, *notices, *when), tuple(warnings))
        return Outcome(outcome.pin, self._with_store_warnings(reply), notices)

    def _save(self, target: Target, reports: Sequence[Report], choice: Sequence[Device] | None) -> Outcome:
        standing = target.standing
        dropped = _dropped(self.after_restart(standing) or (), target.ids, _LATER)
        if not self.note(reports, {standing.vendor.name: _saved(target)}, choice):
            raise PinError(" ".join(["The pin could not be saved.", *self.store.warnings()]))
        line = f"Saved {listed(target.ids)} for after a restart. {standing.keeps}."
        warnings = (*about_the_code(standing, target.ids), *self.warnings_about(target))
        reply = self._with_store_warnings(Reply((line, *dropped, _WHEN), warnings))
        return Outcome(Pin(target.ids, (), {}), reply, reply.lines)

    def _forget(self, standings: Sequence[Standing], reports: Sequence[Report]) -> Reply:
        dropped = _dropped([id_ for s in standings for id_ in self.after_restart(s) or ()], (), _LATER)
        names = [standing.vendor.name for standing in standings]
        self.note(reports, dict.fromkeys(names), unwanted=names)
        keeps = " ".join(f"{standing.keeps}." for standing in standings if standing.latch)
        warnings = tuple(warning for standing in standings for warning in about_the_code(standing, None))
        return self._with_store_warnings(
            Reply((f"No pin will be restored after a restart. {keeps}", *dropped), warnings)
        )

    def _check_lasting(self, target: Target) -> None:
        if not self.store.is_lasting:
            raise PinError(
                "This kernel has no identity that outlasts a restart, so no pin can be saved for it. "
                f"Put this line in the first cell instead: {target.standing.magic(target.devices)}"
            )

    def _saved_for(self, standing: Standing) -> Saved | None:
        return next((saved for saved in self.store.own.saved if saved.vendor == standing.vendor.name), None)

    def _saved_ids(self, standing: Standing) -> tuple[str, ...]:
        saved = self._saved_for(standing)
        return tuple((mark.find(standing.devices) or mark).id for mark in (saved.devices if saved else ()))

    def note(
        self,
        reports: Sequence[Report],
        changes: Mapping[str, Saved | None],
        choice: Sequence[Device] | None = None,
        unwanted: Collection[str] = (),
    ) -> bool:
        """Write the record: the pins in force as claims, and these changes to what is saved, by vendor."""
        for name in changes:
            self.unrestored.pop(name, None)
        self._unwanted = (self._unwanted - set(changes)) | set(unwanted)
        before, claims = self.store.open(), self._pins.claims(reports)
        saved = tuple(filter(None, {**{item.vendor: item for item in before.saved}, **changes}.values()))
        restorable = [item for item in saved if item.claimed and item.vendor not in self.unrestored]
        # As in `after_restart`, a pin in code is taken to run again unless the user has chosen otherwise.
        chosen = {*self._unwanted, *(item.vendor for item in saved)}
        lasting = [mark for mark in claims if mark.vendor not in chosen]
        lasting += [mark for item in restorable for mark in item.devices]
        last_choice = before.last_choice if choice is None else marks(choice)
        record = replace(before, claims=claims, lasting_claims=tuple(lasting), restarted=False)
        return self.store.write(replace(record, last_choice=last_choice, saved=saved))

    def _with_store_warnings(self, reply: Reply) -> Reply:
        return Reply(reply.lines, (*reply.warnings, *self.store.warnings()))


def about_the_code(standing: Standing, after_restart: Sequence[str] | None) -> tuple[str, ...]:
    """What the notebook's own lines will do to this pin, or to none, when they run after the restart."""
    code_pin = standing.record.code_pin if standing.record else None
    warnings = []
    if code_pin and code_pin.devices != after_restart:
        is_as_many = after_restart is not None and len(after_restart) == len(code_pin.devices)
        if code_pin.origin == "auto" and is_as_many:
            warnings.append(_AUTO_KEEPS)
        else:
            made = f"The pin of {listed(code_pin.devices)} was made in code."
            warnings.append(f"{made} Change that line too, or it pins again when it runs.")
    if after_restart is not None and (names := " and ".join(standing.set_since_launch)):
        warnings.append(f"If a line of yours sets {names}, remove it, or it overrides this pin.")
    return tuple(warnings)


def _replaces(earlier: Saved, target: Target, *, lasting: bool) -> tuple[str, ...]:
    """What a caller in Python must be told too: that a pin from before the restart is gone."""
    standing = target.standing
    was_restored = standing.record is not None and standing.record.origin == "restored"
    line = f"This replaces the {'restored' if was_restored else 'saved'} pin of {_ids(earlier)}."
    if not lasting:
        return (f"{line} A pin made in code is not restored.",)
    return (line,) if was_restored and standing.pin != target.ids else ()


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
    return Saved(
        standing.vendor.name,
        marks(target.devices),
        force,
        standing.layout,
        target.claimed,
        standing.launch_values,
    )


def _ids(saved: Saved) -> str:
    return listed(mark.id for mark in saved.devices)


def _dropped(before: Sequence[str], after: Sequence[str], when: str = "") -> list[str]:
    ids = [id_ for id_ in dict.fromkeys(before) if id_ not in after]
    return [f"No longer pinned{when}: {listed(ids)}."] if ids else []
