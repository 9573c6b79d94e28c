"""Chooses the note for an error, or for a command that failed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from accel_widget.doctor import device_notes, errors, explain, launchers, past_errors, room, workers
from accel_widget.doctor.past_cells import Failure, past_cells
from accel_widget.frameworks import vllm_start
from accel_widget.notes import FailedAllocation, Note
from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.text.advice import Message
from accel_widget.usage.source import cell_title
from accel_widget.wording import size

# Reads the machine, which only some errors need.
_Look = Callable[[], MachineState]

_MOST_CELLS = 3
# Interrupted, or never started.
_NOT_THE_LAUNCHER = (0, -2, 126, 127, 130)


def about_command(command: str, code: int, look: _Look, shell: Any) -> Note | None:
    launch = launchers.parse(command, {**os.environ, **shell.user_ns})
    return device_notes.too_few(launch, look()) if launch and code not in _NOT_THE_LAUNCHER else None


def about_error(
    error: Exception, failure: Failure, look: _Look, shell: Any, *, had_a_refusal: bool
) -> Note | None:
    command = errors.failed_command(error)
    if command and (note := about_command(*command, look, shell)):
        return note
    text, worker = failure.text, failure.worker
    earlier = past_cells().spoiled_by
    if past_errors.concerns_a_device(text) and (note := explain.spoiled_context(failure, earlier, look)):
        return note
    if worker and worker.may_be_elsewhere:
        return workers.in_a_cluster(worker, text, look()) if errors.device_error(text) else None
    note = _about_this_machine(error, failure, look, shell, had_a_refusal=had_a_refusal)
    if note and worker:
        return workers.naming(worker, note, text)
    return note


def _about_this_machine(
    error: Exception, failure: Failure, look: _Look, shell: Any, *, had_a_refusal: bool
) -> Note | None:
    def about_others(devices: Sequence[str]) -> tuple[Message, ...]:
        return session().others.advice(look().probes.reports, devices)

    def out_of_memory(failed: FailedAllocation) -> Note:
        from accel_widget.memory.out_of_memory import out_of_memory_note  # With all of `vars` behind it.

        return out_of_memory_note(failed, look(), shell, _takers, about_others)

    text = failure.text
    if demand := vllm_start.demand(error, text):
        from accel_widget.doctor import vllm_notes

        note = vllm_notes.short_of_memory(demand, look(), out_of_memory)
        return note or explain.cause_note(text, look) or vllm_notes.unexplained(look())
    if failed := errors.failed_allocation(text):
        note = room.refused_with_room(failed, text, look(), in_worker=failure.worker is not None)
        return note or room.completed(out_of_memory(failed), failed, text, look())
    if errors.with_problem(text, "obscure"):
        failed = room.probable_lack(text, look(), was_refused=had_a_refusal)
        if failed:
            return out_of_memory(failed)
    return explain.note_for(text, look, about_others)


def _takers(device: str) -> Iterator[str]:
    session().recorder.close(time.monotonic())  # The failed cell too. The note has had its wait for a sample.
    if takers := session().record.takers(device)[:_MOST_CELLS]:
        cells = (f"{cell_title(cell.cell, cell.source)} +{size(count)}" for cell, count in takers)
        yield f"Cells that took it: {'; '.join(cells)}"
