"""Step 5 of a pin: what this kernel claims and what outlasts its restart, beside the claims of the others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from accel_widget.model import Device, Finding
from accel_widget.pinning.choose import Choice
from accel_widget.pinning.identity import DeviceIdentity, identities
from accel_widget.pinning.record import KernelRecord, Room, SavedPin
from accel_widget.pinning.store import Store
from accel_widget.state import VendorState
from accel_widget.system import processes
from accel_widget.text.host import has_visitors
from accel_widget.vendors.readings import DeviceReading


class SavedPins:
    def __init__(self, store: Store) -> None:
        self.store = store
        # A kernel's notebook by its connection file, if its server has told. A record has the name at launch.
        self.present_name: Callable[[str], str | None] = lambda connection_file: None
        # Why a saved pin is not in force, by vendor, until the user pins or unpins.
        self.unrestored: dict[str, Finding] = {}
        # Those of them whose devices may yet come back in time.
        self.awaited: set[str] = set()
        # Vendors for which the user wants no pin after a restart, though it is too late to unpin now.
        self._unwanted: set[str] = set()

    def others_claims(self, devices: Sequence[Device]) -> dict[str, list[str]]:
        """Who else has pinned each device, now or for after a restart. Safe in the reader thread."""
        return {id_: [claim.who for claim in claims] for id_, claims in self.claims_on(devices).items()}

    def claims_on(self, devices: Sequence[Device]) -> dict[str, list[Claim]]:
        """The claims of the user's other kernels and jobs, by device id."""
        found: dict[str, dict[object, Claim]] = {}
        # A command that pins for itself has two records. That of `run` comes last, with the better name.
        for record in sorted(self.store.others(), key=lambda record: record.command is not None):
            name = (record.launcher and self.present_name(record.launcher.connection_file)) or record.notebook
            if record.restarted:
                who = f"{name or 'a kernel'} before its restart"
            elif record.command and not has_visitors():
                who = f"{record.command} (PID {record.pid})"
            else:
                who = name or f"PID {record.pid}"
            pid = None if record.restarted else record.pid
            for claimed in (*record.claims, *record.lasting_claims):
                if device := claimed.find(devices):
                    by_process = found.setdefault(device.id, {})
                    rooms = [room for room in record.rooms if room.device == claimed.id]
                    if (earlier := by_process.get((record.pid, record.birth))) and earlier.room:
                        rooms.append(earlier.room)
                    largest = max(rooms, key=lambda room: room.asked, default=None)
                    by_process[record.pid, record.birth] = Claim(who, pid, largest)
        return {id_: list(by_process.values()) for id_, by_process in found.items()}

    def find(self, state: VendorState) -> SavedPin | None:
        return next((saved for saved in self.store.own.saved if saved.vendor == state.vendor.name), None)

    def ids(self, state: VendorState) -> tuple[str, ...]:
        """Of the saved pin, as its devices are numbered now."""
        saved = self.find(state)
        return tuple((one.find(state.devices) or one).id for one in (saved.devices if saved else ()))

    def last_choice(self, state: VendorState) -> list[Device]:
        """What auto chose last, if all of it is still there."""
        found = [one.find(state.devices) for one in self.store.own.last_choice]
        return list(filter(None, found)) if all(found) else []

    def waits_for_restart(self, state: VendorState) -> bool:
        """Whether a click can no longer change the pin in force, but can change the one after a restart."""
        return state.runtime is not None and self.store.is_lasting

    def after_restart(self, state: VendorState) -> tuple[str, ...] | None:
        """The pin after a restart, if any. Until the user chooses, a pin in code is taken to run again."""
        if self.find(state):
            return self.ids(state)
        in_code = state.active_pin is not None and state.active_pin.in_code
        return state.pin if in_code and state.vendor.name not in self._unwanted else None

    def write(
        self,
        claims: tuple[DeviceIdentity, ...],
        changes: Mapping[str, SavedPin | None],
        choice: Choice | None = None,
        unwanted: Collection[str] = (),
    ) -> bool:
        """`claims` are those of the pins in force, and `changes` what is saved from now on, by vendor.

        `choice` is the pin that has just been made or saved, if any.
        """
        for name in changes:
            self.stop_restoring(name)
        self._unwanted = (self._unwanted - set(changes)) | set(unwanted)
        before = self.store.open()
        saved = tuple(filter(None, {**{item.vendor: item for item in before.saved}, **changes}.values()))
        given_up = self.unrestored.keys() - self.awaited
        restorable = [item for item in saved if item.claimed and item.vendor not in given_up]
        # As in `after_restart`, a pin in code is taken to run again unless the user has chosen otherwise.
        chosen = {*self._unwanted, *(item.vendor for item in saved)}
        lasting = [device for device in claims if device.vendor not in chosen]
        lasting += [device for item in restorable for device in item.devices]
        record = before._replace(claims=claims, lasting_claims=tuple(lasting), restarted=False, saved=saved)
        claimed = {device.id for device in (*claims, *lasting)}
        return self.store.write(_with_choice(record, choice, claimed))

    def stop_restoring(self, vendor: str) -> None:
        self.unrestored.pop(vendor, None)
        self.awaited.discard(vendor)


def _with_choice(record: KernelRecord, choice: Choice | None, claimed: Collection[str]) -> KernelRecord:
    rooms = [room for room in record.rooms if room.device in claimed]
    if choice is not None:
        rooms = [room for room in rooms if room.device not in choice.ids] + list(choice.rooms)
        if choice.is_auto:
            record = record._replace(last_choice=identities(choice.devices))
    return record._replace(rooms=tuple(rooms))


def to_save(choice: Choice) -> SavedPin:
    state = choice.state
    force = not all(device.allocated for device in choice.devices)
    return SavedPin(
        state.vendor.name,
        identities(choice.devices),
        force,
        state.layout,
        choice.claimed,
        state.launch_values,
    )


class Claim(NamedTuple):
    """On one device."""

    who: str
    # None while its kernel is being restarted.
    pid: int | None = None
    room: Room | None = None


class Promised(NamedTuple):
    """The room that claims have asked for on one device, in bytes."""

    # What their processes have yet to allocate. The driver still calls it free.
    untaken: int
    # The memory in use that belongs to no process that can be named, and is not put down to a claim.
    unexplained: int


def promised(reading: DeviceReading, claims: Sequence[Claim]) -> Promised:
    """A job's memory counts against its claim, so that it is not taken from the free memory twice.

    In a container the driver may name nobody. Memory that has come since the claims is then taken for
    theirs, but only for those that have opened the device.
    """
    sizes = {h.pid: h.memory for h in reading.device.holders or () if h.name and h.memory}
    nameless = max((reading.device.memory.used or 0) - reading.baseline - sum(sizes.values()), 0)
    untaken = 0
    unmeasured: list[Room] = []
    for claim in claims:
        if claim.room is None:
            continue
        held = sum(count for pid, count in sizes.items() if _is_part_of(pid, claim))
        untaken += max(claim.room.asked - held, 0)
        if not held and _may_hold(reading, claim):
            unmeasured.append(claim.room)
    risen = max(nameless - max((room.unexplained for room in unmeasured), default=0), 0)
    taken = min(risen, sum(room.asked for room in unmeasured))
    return Promised(untaken - taken, nameless - taken)


def _may_hold(reading: DeviceReading, claim: Claim) -> bool:
    if reading.openers is not None:
        return any(o.may_have_context and _is_part_of(o.holder.pid, claim) for o in reading.openers)
    holders = reading.device.holders
    if not holders or any(holder.name is None for holder in holders):
        return claim.pid is not None
    return any(_is_part_of(holder.pid, claim) for holder in holders)


def _is_part_of(pid: int, claim: Claim) -> bool:
    """A launcher such as torchrun holds the claim, and its workers the memory."""
    return claim.pid in (pid, *processes.ancestors(pid))
