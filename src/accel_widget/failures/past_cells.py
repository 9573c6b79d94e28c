"""What has happened in this kernel's cells that the doctor must know. Of an error it keeps the text."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from accel_widget.failures.workers import Worker
from accel_widget.model import Finding
from accel_widget.vendors import VENDORS


class Cell(NamedTuple):
    # As it stands in a sentence, such as "cell [3] trainer.train()". The user's code in it is marked.
    title: str
    # It is compared with later cells, and never shown.
    code: str
    # The front end's, which an edit keeps.
    id: object = None


class Failure(NamedTuple):
    cell: Cell
    # It can hold secrets, so it is shown only through `redaction`.
    text: str
    worker: Worker | None = None
    # Whether a finding or a taken device explained it at the time.
    had_cause: bool = False
    # For a lack of memory: the bytes that this kernel could have had just after it.
    room: int | None = None
    # Any later cell that allocates so much on a device shows that it is over.
    ending_bytes: int | None = None
    # For an import: the words of the error that stand in the installed packages' own source.
    phrases: Collection[str] = ()


class PastCells:
    def __init__(self) -> None:
        # False until the extension is loaded. Before that, only Python's own last error is known.
        self.are_watched = False
        # Errors that came when no descriptor was left to import the table of errors with, oldest first.
        # They keep their frames alive, so they go as soon as they can be looked up.
        self.waiting_errors: list[tuple[Exception, Cell]] = []
        self.last_error: Failure | None = None
        # The first error that spoiled this kernel's context. Nothing but a restart ends it.
        self.spoiled_by: Failure | None = None
        # By module.
        self.failed_imports: dict[str, Failure] = {}
        # By vendor: the cell in which its runtime started, or None if that was before the extension's load.
        self.starts: dict[str, Cell | None] = {}

    def with_start(self, finding: Finding) -> Finding:
        """Adds the cell, to a finding whose cause is that a runtime has started."""
        if finding.code not in ("fork.runtime-started", "mask.changed-after-start"):
            return finding
        sentences = [finding.marked_message]
        for vendor, cell in self.starts.items():
            when = f"in {cell.title}" if cell else "before accel_widget was loaded"
            sentences.append(f"{VENDORS[vendor].pinning.runtime_name} started {when}.")
        return replace(finding, marked_message=" ".join(sentences))

    def public_phrases(self) -> list[str]:
        """What a report may keep of the failed imports' errors. A single word could be a private module."""
        return [
            phrase for failure in self.failed_imports.values() for phrase in failure.phrases if " " in phrase
        ]


def past_cells() -> PastCells:
    """This process's own. A forked child starts afresh."""
    return _of_process(os.getpid())


@functools.cache
def _of_process(pid: int) -> PastCells:
    return PastCells()
