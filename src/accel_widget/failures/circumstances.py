"""What the machine showed just after an error, and whether that has changed since."""

from __future__ import annotations

from accel_widget.doctor import errors
from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures import causes, device_notes, room
from accel_widget.failures.past_cells import Failure
from accel_widget.state import MachineState


def with_circumstances(failure: Failure, machine: MachineState) -> Failure:
    if failure.worker and failure.worker.may_be_elsewhere:
        return failure
    failed = lack_of_memory(failure.text, machine)
    if failed is None:
        return failure._replace(had_cause=_has_cause(failure.text, machine))
    if failure.worker or room.refused_with_room(failed, failure.text, machine, in_worker=False):
        return failure
    return failure._replace(room=room.reusable(failed, machine, failure.text))


def lack_of_memory(text: str, machine: MachineState) -> FailedAllocation | None:
    return errors.failed_allocation(text) or room.probable_lack(text, machine, was_refused=False)


def _has_cause(text: str, machine: MachineState) -> bool:
    vendor = errors.busy_vendor(text)
    if vendor and device_notes.is_one_taken(vendor, machine):
        return True
    return causes.matching_finding(text, lambda: machine) is not None


def has_lost_its_cause(failure: Failure, machine: MachineState) -> bool:
    if machine.probes.late:
        return False
    if failure.had_cause:
        return not _has_cause(failure.text, machine)
    if failure.room is None or _is_still_full(failure, machine):
        return False
    row = errors.device_error(failure.text)
    failed = errors.failed_allocation(failure.text) or FailedAllocation(row and row.torch_type, None, None)
    now = room.reusable(failed, machine)
    return now is not None and now >= max(failure.room, failed.request or 0) + room.SLACK


def _is_still_full(failure: Failure, machine: MachineState) -> bool:
    return room.probable_lack(failure.text, machine, was_refused=False) is not None
