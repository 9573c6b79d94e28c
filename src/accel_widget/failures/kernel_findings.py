"""The findings about this kernel's own errors, which stand until each error is over."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile

from accel_widget.doctor import checks, errors, redaction, wheels
from accel_widget.doctor.examine import Diagnosis, examine
from accel_widget.failures import causes, last_kernel, past_errors, room, workers
from accel_widget.failures.note import Note
from accel_widget.failures.past_cells import Failure, PastCells, past_cells
from accel_widget.frameworks.contract import ASK_THE_DOCTOR
from accel_widget.frameworks.torch_build import context_error, installed_companions, torch_build
from accel_widget.masking import LEFT_OUT
from accel_widget.model import Finding
from accel_widget.runs.own import OwnRun
from accel_widget.state import MachineState
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, accel, joined
from accel_widget.text.host import the_kernel, this_kernel
from accel_widget.text.outside import outside

_UNTIL = "This finding goes once that code has run without an error."
_NOTHING_TO_TRY = (
    f"Read that cell's traceback. If it shows no cause, restart {the_kernel()} and run it again."
)


def diagnose(machine: MachineState, own: OwnRun, progress: Callable[[str], None]) -> Diagnosis:
    """The doctor's examination, with all that this kernel's cells add to it."""
    past = past_cells()
    diagnosis = examine(machine, progress, checks.gather(findings(past, machine), last_kernel.findings(own)))
    return replace(diagnosis, findings=tuple(map(past.with_start, diagnosis.findings)))


def findings(past: PastCells, machine: MachineState) -> Iterator[Finding]:
    if not past.are_watched:
        past = PastCells()
        past_errors.remember_last_shown(past)
    past_errors.remember_waiting_errors(past)
    yield from _of_the_context(past, machine)
    for module, failure in past.failed_imports.items():
        if module not in sys.modules and packages.module_spec(module.partition(".")[0]):
            yield _of_import(module, failure, machine)
    if past.last_error and not causes.has_lost_its_cause(past.last_error, machine):
        yield _of_last(past.last_error, machine)


def _of_the_context(past: PastCells, machine: MachineState) -> Iterator[Finding]:
    if past.spoiled_by:
        text, cause = past.spoiled_by.text, f"The error was in {past.spoiled_by.cell.title}"
    else:
        text = context_error() or ""
        cause = "The error was caught, or is still to be raised"
    if row := errors.spoiling(text):
        message = (
            f"Only a restart helps: {this_kernel()} can no longer use its device. {cause}: {_quoted(text)}"
        )
        yield Finding("kernel.restart-needed", "error", message, causes.restart(text, row, lambda: machine))


def _of_import(module: str, failure: Failure, machine: MachineState) -> Finding:
    said = _quoted(failure.text, *failure.phrases)
    message = f"Importing {outside(module)} failed in {failure.cell.title}: {said}"
    package, torch = module.partition(".")[0], torch_build()
    companion = next((each for each in installed_companions() if each.name == package), None)
    fix: Message
    if cause := causes.matching_finding(failure.text, lambda: machine):
        message, fix = f"{message} {cause.marked_message}", cause.advice
    elif failure.text.startswith("ModuleNotFoundError"):
        fix = "Install the module that is missing, or a release of the package that does without it."
    elif companion and torch:
        fix = wheels.companion_fix(companion, torch)
    else:
        fix = f"Install a release of it that suits the other packages here, then restart {the_kernel()}."
    return Finding("kernel.import-failed", "warning", message, fix)


def _of_last(failure: Failure, machine: MachineState) -> Finding:
    note = _explained(failure, machine)
    message = f"The last device error was in {failure.cell.title}: {_quoted(failure.text)}"
    if failure.worker and not note.names_the_worker:
        message += f" It came from {failure.worker.title}."
    # A fix is one paragraph.
    paragraphs = joined(*(advice for advice in note.advice if advice != ASK_THE_DOCTOR))
    fix = paragraphs[0] if paragraphs else _NOTHING_TO_TRY
    return Finding("kernel.last-error", "warning", f"{message} {note.headline} {_UNTIL}", fix)


def _explained(failure: Failure, machine: MachineState) -> Note:
    text, worker = failure.text, failure.worker
    if note := causes.spoiled_context(failure, None, lambda: machine):
        return note
    if worker and worker.may_be_elsewhere:
        return workers.in_a_cluster(worker, text, machine)
    failed = causes.lack_of_memory(text, machine)
    if failed and failure.room is None:
        note = room.refused_with_room(failed, text, machine, in_worker=worker is not None)
        if note:
            return note
    if failed or failure.room is not None:
        out = "It ran out" if failed and failed.is_certain else "It probably ran out"
        advice = Advice("Use a smaller batch, or release memory:", accel("free"))
        return Note(f"{out} of device memory.", (), (advice,))
    note = causes.note_for(text, lambda: machine) or Note("Its cause is not known.")
    if worker:
        return workers.naming(worker, note, text)
    return note


def _quoted(text: str, *phrases: str) -> str:
    """The line that tells most, with only the words that cannot be secret."""
    lines = text.splitlines() or [""]
    row = errors.device_error(text)

    def is_telling(part: str) -> bool:
        return row is not None and re.search(row.pattern, part) is not None

    line = next(filter(is_telling, lines), lines[0])
    sentences = re.split(r"(?<=[.?]) ", redaction.quote(line.strip(), phrases))
    # What follows is most often advice, of which little is left to read.
    end = next((place for place, sentence in enumerate(sentences) if is_telling(sentence)), 0) + 1
    whole = takewhile(lambda sentence: LEFT_OUT not in sentence, sentences[end:])
    quote = " ".join([*sentences[:end], *whole]).rstrip(".")
    return f'"{outside(quote)}".'
