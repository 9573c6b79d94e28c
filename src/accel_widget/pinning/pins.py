"""Pins and unpins. Its steps: request.py, choose.py or auto.py, check.py, active.py, saved.py."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from accel_widget import interrupts, log
from accel_widget.model import Pin, PinError
from accel_widget.pinning.active import ActivePins
from accel_widget.pinning.auto import NotEnoughFree, choose_free
from accel_widget.pinning.check import (
    checked_plan,
    is_too_late,
    is_too_late_to_unpin,
    too_late,
    too_late_to_pin,
)
from accel_widget.pinning.choose import Choice, choose_named
from accel_widget.pinning.describe import pin_action, why_too_late
from accel_widget.pinning.record import SavedPin
from accel_widget.pinning.reply import (
    PinResult,
    about_the_code,
    busy_warnings,
    no_longer_pinned,
    unpin_reply,
    used_by_children,
)
from accel_widget.pinning.request import PinRequest
from accel_widget.pinning.saved import SavedPins, to_save
from accel_widget.pinning.store import LockHeldError, Store
from accel_widget.state import VendorState
from accel_widget.text.advice import Advice, Message, accel, python
from accel_widget.text.host import by_host, in_the_first_cell, this_kernel
from accel_widget.text.reply import Reply
from accel_widget.vendors import VENDORS
from accel_widget.vendors.readings import DriverReport
from accel_widget.wording import listed

_WHEN_RESTORED = Advice(
    "After a restart, it applies when %load_ext accel_widget runs. To load that in every kernel, add "
    "this to ipython_config.py:",
    python("c.InteractiveShellApp.extensions.append('accel_widget')"),
)


class Pins:
    def __init__(self, active: ActivePins, store: Store) -> None:
        self.active = active
        self.saved = SavedPins(store)
        self.store = store

    @interrupts.held
    def pin(self, request: PinRequest, reports: Sequence[DriverReport]) -> PinResult | NotEnoughFree:
        """Carry out a parsed request. Raises PinError, with nothing changed, if the pin would not be true."""
        self.store.tidy()  # Before the lock, for which other kernels wait.
        if not request.auto:
            return self._pin(request, reports)
        try:
            with self.store.locked():
                return self._pin(request, reports)
        except LockHeldError as error:
            log.swallowed()
            return NotEnoughFree(0, (str(error),), lacks_room=False)

    def _pin(self, request: PinRequest, reports: Sequence[DriverReport]) -> PinResult | NotEnoughFree:
        with self.active.lock:
            self.store.open()
            states = self.active.update(reports)
            should_save = (request.on_restart or request.is_click) and self.store.is_lasting

            # Choose.
            if request.auto:
                choice = choose_free(
                    request.words[0], request.auto, states, self.saved, may_defer=should_save
                )
            else:
                choice = choose_named(request.words, states)
            if not isinstance(choice, Choice):
                return choice
            state, name = choice.state, choice.state.vendor.name

            # Check.
            if request.on_restart and not should_save:
                raise PinError(
                    Advice(
                        f"{this_kernel().capitalize()} has no identity that outlasts a restart, so no "
                        f"pin can be saved for it. Put this line {in_the_first_cell()} instead:",
                        pin_action(choice.devices),
                    )
                )
            plan = checked_plan(state, choice.devices, force=request.force)
            if is_too_late(state, plan):
                if should_save:
                    return self._save_only(choice, states)
                raise too_late_to_pin(state, choice.devices)

            # Apply. Where auto has kept a pin, it leaves alone what the user has chosen for after a restart.
            earlier = self.saved.find(state)
            earlier_ids = self.saved.ids(state)
            is_kept = request.origin == "auto" and not should_save and choice.ids in (state.pin, earlier_ids)
            is_saved = should_save or (is_kept and choice.ids == earlier_ids)
            result = self.active.apply(choice, plan, reports, request.origin, is_saved=is_saved)

            # Save. The variables that were written may have undone another vendor's pin.
            others = self.active.states([report for report in reports if report.vendor != name])
            changes = {} if is_kept else {name: to_save(choice) if should_save else None}
            self.saved.stop_restoring(name)
            is_written = self.saved.write(self.active.claims(others), changes, choice)

            # Reply.
            notices = _replaces(earlier, choice, is_saved=should_save) if earlier and not is_kept else ()
            dropped = no_longer_pinned(
                [*(state.pin or ()), *(earlier_ids if should_save else ())], choice.ids
            )
            when = [_WHEN_RESTORED] if should_save and is_written else []
            warnings = [*result.reply.warnings, *self.warnings_about(choice)]
            warnings += about_the_code(state, choice.ids) if request.is_click and should_save else ()
            return PinResult(
                result.pin, self.reply([*result.reply.lines, *dropped, *notices, *when], warnings), notices
            )

    def _save_only(self, choice: Choice, states: Mapping[str, VendorState]) -> PinResult:
        """It is too late for this process, but not for the next."""
        state = choice.state
        dropped = no_longer_pinned(self.saved.after_restart(state) or (), choice.ids, after_restart=True)
        if not self.saved.write(
            self.active.claims(states.values()), {state.vendor.name: to_save(choice)}, choice
        ):
            raise PinError(" ".join(["The pin could not be saved.", *self.store.take_warnings()]))
        line = f"Saved {listed(choice.ids)} for after a restart. {why_too_late(state)}."
        warnings = [
            *busy_warnings(choice.devices, state),
            *about_the_code(state, choice.ids),
            *self.warnings_about(choice),
        ]
        reply = self.reply([line, *dropped, _WHEN_RESTORED], warnings)
        return PinResult(Pin(choice.ids, (), {}), reply, reply.lines)

    @interrupts.held
    def unpin(
        self, reports: Sequence[DriverReport], vendors: Collection[str] = VENDORS, *, on_restart: bool = False
    ) -> Reply:
        """All of them or none. With `on_restart`, a vendor that is too late only loses its saved pin."""
        with self.active.lock:
            record = self.store.open()
            states = self.active.update(reports)
            pinned = [state for name, state in states.items() if name in vendors and state.active_pin]
            late = [state for state in pinned if is_too_late_to_unpin(state)]
            if late and not on_restart:
                where = by_host(notebook="the first cell", script="your program")
                prose = f"Leave the pin out of {where}, run this, and restart:"
                raise too_late(late[0], "unpin", Advice(prose, accel("unpin", on_restart=True)))
            in_time = [name for name in vendors if all(state.vendor.name != name for state in late)]
            pinned = [state for state in pinned if state.vendor.name in in_time]
            restored = self.active.undo([state.vendor.name for state in pinned], reports)
            states = self.active.update(reports)

            lines = list(unpin_reply(restored).lines) if pinned or not late else []
            lines += no_longer_pinned([id_ for state in pinned for id_ in state.pin or ()], ())
            forgotten = [saved for saved in record.saved if saved.vendor in in_time]
            lines += [f"The pin of {saved} that was saved for a restart is forgotten." for saved in forgotten]
            if forgotten or record.claims or record.lasting_claims:
                self.saved.write(self.active.claims(states.values()), dict.fromkeys(in_time))
            later = self.unpin_after_restart(late, states) if late else Reply(())
            return self.reply([*lines, *later.lines], later.warnings)

    def unpin_after_restart(self, late: Sequence[VendorState], states: Mapping[str, VendorState]) -> Reply:
        before = [id_ for state in late for id_ in self.saved.after_restart(state) or ()]
        names = [state.vendor.name for state in late]
        self.saved.write(self.active.claims(states.values()), dict.fromkeys(names), unwanted=names)
        why = " ".join(f"{why_too_late(state)}." for state in late if state.runtime)
        return self.reply(
            [
                f"No pin will be restored after a restart. {why}",
                *no_longer_pinned(before, (), after_restart=True),
            ],
            [warning for state in late for warning in about_the_code(state, None)],
        )

    def write_claims(self, reports: Sequence[DriverReport]) -> None:
        self.saved.write(self.active.claims(self.active.states(reports)), {})

    def warnings_about(self, choice: Choice) -> tuple[Message, ...]:
        """Who else has pinned its devices, and what is wrong with them."""
        others = self.saved.others_claims(choice.state.devices)
        shared = [f"{id_} is also pinned by {', '.join(others[id_])}." for id_ in choice.ids if id_ in others]
        working = [device for device in choice.devices if device.state != "unavailable"]
        faults = [f for device in working for f in choice.state.faults_of(device) if f.severity == "error"]
        if choice.is_auto:
            shared += used_by_children(choice.devices)
        return (*shared, *dict.fromkeys(fault.with_advice for fault in faults))

    def reply(self, lines: Sequence[Message], warnings: Sequence[Message] = ()) -> Reply:
        """It also passes on what has gone wrong with the record."""
        return Reply(tuple(lines), (*warnings, *self.store.take_warnings()))


def _replaces(earlier: SavedPin, choice: Choice, *, is_saved: bool) -> tuple[str, ...]:
    """What a caller in Python must be told too: that a pin from before the restart is gone."""
    state = choice.state
    was_restored = state.active_pin is not None and state.active_pin.origin == "restored"
    line = f"This replaces the {'restored' if was_restored else 'saved'} pin of {earlier}."
    if not is_saved:
        return (f"{line} A pin made in code is not restored.",)
    return (line,) if was_restored and state.pin != choice.ids else ()
