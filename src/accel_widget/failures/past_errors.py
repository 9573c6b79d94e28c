"""Which of this kernel's errors are remembered, and when one is over."""

from __future__ import annotations

import linecache
import re
import sys
import traceback

from accel_widget.doctor import errors
from accel_widget.failures import workers
from accel_widget.failures.note import MachineReader
from accel_widget.failures.past_cells import Cell, Failure, PastCells
from accel_widget.frameworks.objects import HOST
from accel_widget.model import PinError

_CALL = r"(?<!def )\b(\w{1,100})\("
_PLAIN_WORDS = r"\b[A-Za-z]{1,20}(?: [A-Za-z]{1,20})+\b"
_INSTALLED = r"[/\\](?:site|dist)-packages[/\\]"


def concerns_a_device(text: str) -> bool:
    """A lack of host RAM is left to its note."""
    row = errors.device_error(text)
    return row is not None and row.torch_type != HOST


def failure_of(error: BaseException, cell: Cell) -> Failure:
    text = errors.text_of(error)
    return Failure(cell, text, workers.failed_worker(error, text))


def remember(
    past: PastCells, error: BaseException, failure: Failure, read_machine: MachineReader | None
) -> None:
    is_own = failure.worker is None
    if is_own and errors.spoiling(failure.text):
        past.spoiled_by, past.last_error = past.spoiled_by or failure, None
    elif is_own and (found := _failed_import(error, failure.text)):
        module, phrases = found
        past.failed_imports[module] = failure._replace(phrases=phrases)
    elif concerns_a_device(failure.text) and not (is_own and past.spoiled_by):
        failure = failure._replace(ending_bytes=_ending_bytes(failure))
        past.last_error = failure  # At once, since the machine may not be readable.
        if read_machine:
            from accel_widget.failures.causes import with_circumstances  # With all of the checks.

            past.last_error = with_circumstances(failure, read_machine())


def remember_waiting_errors(past: PastCells) -> None:
    """While no descriptor is left this raises, and they go on waiting."""
    while past.waiting_errors:
        error, cell = past.waiting_errors[0]
        remember(past, error, failure_of(error, cell), None)
        del past.waiting_errors[0]


def remember_last_shown(past: PastCells) -> None:
    """Where no cell has been watched, Python's own last error is all that there is."""
    error = getattr(sys, "last_value", None)
    if isinstance(error, Exception) and not isinstance(error, PinError):
        cell = Cell("an earlier cell", _code_behind(error))
        remember(past, error, failure_of(error, cell), None)


def _code_behind(error: BaseException) -> str:
    """IPython keeps each cell's code under the file name that its frames have."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name.startswith(("<module>", "<cell line")):
            return "".join(linecache.getlines(frame.f_code.co_filename))
    return ""


def _failed_import(error: BaseException, text: str) -> tuple[str, set[str]] | None:
    """The installed module whose own code failed as it was imported, and what `text` has of that code.

    No frame's variables are read, since that would keep them alive.
    """
    frames = [frame for link in errors.chain_of(error) for frame, _ in traceback.walk_tb(link.__traceback__)]
    frames = [frame for frame in frames if re.search(_INSTALLED, frame.f_code.co_filename)]
    names = (frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>")
    module = next((name for name in names if isinstance(name, str) and name != "__main__"), None)
    if module is None:
        return None
    phrases: set[str] = set()
    for code in {frame.f_code for frame in frames}:
        phrases.update(f"'{name}'" for name in code.co_names)  # As in "No module named 'triton'".
        for constant in code.co_consts:
            if isinstance(constant, str):
                phrases.update(re.findall(_PLAIN_WORDS, constant))
    return module, {phrase for phrase in phrases if phrase in text}


def _ending_bytes(failure: Failure) -> int | None:
    if failure.worker:
        return None
    if failed := errors.failed_allocation(failure.text):
        return failed.request
    for row, _ in errors.recognised(failure.text):
        if "mask.hides-all" in row.causes or row.problem == "device taken":  # The kernel had no device.
            return 1
    return None


def is_ended_by(failure: Failure, code: str, cell_id: object, allocated: int) -> bool:
    """For a cell that has run without an error, and has allocated so many bytes on a device."""
    if code.strip() == failure.cell.code.strip():
        return True
    if failure.ending_bytes and allocated >= failure.ending_bytes:
        return True
    calls = set(re.findall(_CALL, failure.cell.code))
    if not calls or not calls <= set(re.findall(_CALL, code)):
        return False
    is_edit = cell_id is not None and cell_id == failure.cell.id
    return is_edit or allocated > 0 or errors.with_problem(failure.text, "out of shared memory") is not None
