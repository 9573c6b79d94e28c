"""Chooses the note for an error, or for a command that failed."""

from __future__ import annotations

import os

from accel_widget.doctor import errors
from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures import causes, device_notes, launcher_command, past_errors, room, workers
from accel_widget.failures.note import MachineReader, Note, Surroundings
from accel_widget.failures.past_cells import Failure, past_cells
from accel_widget.frameworks import vllm
from accel_widget.state import MachineState

# Interrupted, or never started.
_NOT_THE_LAUNCHER = (0, -2, 126, 127, 130)


def about_command(command: str, code: int, read_machine: MachineReader, around: Surroundings) -> Note | None:
    launch = launcher_command.parse(command, {**os.environ, **around.shell.user_ns})
    return device_notes.too_few(launch, read_machine()) if launch and code not in _NOT_THE_LAUNCHER else None


def about_error(
    error: Exception,
    failure: Failure,
    read_machine: MachineReader,
    around: Surroundings,
    *,
    had_a_refusal: bool,
) -> Note | None:
    command = errors.failed_command(error)
    if command and (note := about_command(*command, read_machine, around)):
        return note
    text, worker = failure.text, failure.worker
    earlier = past_cells().spoiled_by
    if past_errors.concerns_a_device(text) and (
        note := causes.spoiled_context(failure, earlier, read_machine)
    ):
        return note
    if worker and worker.may_be_elsewhere:
        return workers.in_a_cluster(worker, text, read_machine()) if errors.device_error(text) else None
    note = _about_this_machine(error, failure, read_machine, around, had_a_refusal=had_a_refusal)
    if note and worker:
        return workers.naming(worker, note, text)
    return note


def _about_this_machine(
    error: Exception,
    failure: Failure,
    read_machine: MachineReader,
    around: Surroundings,
    *,
    had_a_refusal: bool,
) -> Note | None:
    text = failure.text
    if demand := vllm.demand_of(error, text):
        from accel_widget.failures import out_of_memory

        note = out_of_memory.vllm_short_of_memory(demand, read_machine(), around)
        return note or causes.cause_note(text, read_machine) or out_of_memory.vllm_unexplained(read_machine())
    if failed := errors.failed_allocation(text):
        note = room.refused_with_room(failed, text, read_machine(), in_worker=failure.worker is not None)
        return note or room.completed(
            _out_of_memory(failed, read_machine(), around), failed, text, read_machine()
        )
    if errors.with_problem(text, "obscure"):
        failed = room.probable_lack(text, read_machine(), was_refused=had_a_refusal)
        if failed:
            return _out_of_memory(failed, read_machine(), around)
    return causes.note_for(text, read_machine, around)


def _out_of_memory(failed: FailedAllocation, machine: MachineState, around: Surroundings) -> Note:
    from accel_widget.failures.out_of_memory import out_of_memory_note  # With all of `vars` behind it.

    return out_of_memory_note(failed, machine, around)
