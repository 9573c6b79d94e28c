"""All the recorded runs: listing them, finding the one that the user names, and deleting them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.runs import folder
from accel_widget.runs.death import Fate, depends_on_earlier_lines, fate_of, may_be_alive
from accel_widget.runs.own import OwnRun, key_of, own_keys
from accel_widget.runs.run import Run, UnreadableError, read
from accel_widget.text.advice import Advice, accel
from accel_widget.text.host import current_host
from accel_widget.text.outside import printable
from accel_widget.text.reply import MistakeError
from accel_widget.usage.figures import HOST, Status
from accel_widget.usage.record import UsageRecord

_SHORTEST_PREFIX = 4
# Bytes at the end of a file. The first has its last words, and the second its last samples too.
_ENDS = 1 << 10, 1 << 12
_OPEN_CELL: dict[str, Status] = {"running": "running", "died": "died", "ended": "interrupted"}


class Listed(NamedTuple):
    run: Run
    fate: Fate

    def row(self) -> dict[str, Any]:
        """As `history --list --json` has it."""
        run, seen = self.run, self.run.seen
        peaks = {device: known.peak for device, known in run.record.highlights.items()}
        return {
            "id": run.id,
            "name": run.name,
            "started": run.started,
            "ended": None if self.fate.status == "running" else run.last_time,
            "status": self.fate.status,
            "cause": self.fate.cause,
            "signal": self.fate.signal,
            "peak": _higher(seen.peak, [peak for device, peak in peaks.items() if device != HOST], run),
            "peak_ram": _higher(seen.peak_ram, [peaks.get(HOST, 0)], run),
            "utilization": seen.load,
            "command": printable(run.header["command"]) if run.is_job else None,
        }


def _higher(said: int | None, read_since: Sequence[int], run: Run) -> int | None:
    """The kernel's own figure, unless samples came after its last word."""
    if run.last_time - run.seen.time < 1e-3 and said:
        return said
    return max([said or 0, *read_since]) or None


def load(path: str) -> Listed:
    """With its whole record. Raises OSError or UnreadableError."""
    run = read(path)
    run.add_unread()
    fate = fate_of(run)
    run.add_open_cells(_OPEN_CELL[fate.status])
    return Listed(run, fate)


def _outline(path: str) -> Listed:
    """From the end of its file alone, where that tells all."""
    for size in _ENDS:
        run = read(path, last_bytes=size)
        run.add_unread()
        if run.seen.time and not depends_on_earlier_lines(run):
            return Listed(run, fate_of(run))
    return load(path)


class Catalogue(NamedTuple):
    # Newest first.
    runs: list[Listed]
    damaged: int
    newer: int


def catalogue(runs_folder: str) -> Catalogue:
    runs, damaged, newer = [], 0, 0
    for path, _ in folder.files_in(runs_folder):
        try:
            if path.endswith(folder.SUFFIX):
                runs.append(_outline(path))
        except FileNotFoundError:
            log.swallowed()
        except (OSError, UnreadableError) as error:
            log.swallowed()
            is_newer = isinstance(error, UnreadableError) and error.is_newer
            newer, damaged = newer + is_newer, damaged + (not is_newer)
    return Catalogue(sorted(runs, key=lambda listed: -listed.run.started), damaged, newer)


def find(word: str, own: OwnRun) -> str:
    """The file of the run that the user means. Raises MistakeError."""
    runs = catalogue(own.folder).runs
    if word == "previous":
        run, mistake = previous(runs, own, own_keys()), "No earlier run is recorded."
    else:
        run, mistake = _named(runs, word), f"No recorded run is called {word!r}."
    if run is not None:
        return run.path
    if word in ("json", "csv", "list", "clear") and current_host() != "python":
        raise MistakeError(Advice(f"{mistake} Type:", accel("history", f"--{word}")))
    raise MistakeError(Advice(f"{mistake} To see those that are:", accel("history", list=True)))


def load_or_explain(path: str) -> Listed:
    try:
        return load(path)
    except (OSError, UnreadableError):
        raise MistakeError(f"The run in {path} can no longer be read.") from None


def _named(runs: Sequence[Listed], word: str) -> Run | None:
    """The newest with that id, of that notebook, or of that script."""
    key = key_of(os.path.expanduser(word).replace("\0", ""))
    tests: tuple[Callable[[Run], bool], ...] = (
        lambda run: len(word) >= _SHORTEST_PREFIX and run.id.startswith(word),
        lambda run: key in run.header.get("keys", ()),
        lambda run: run.name in (word, f"{word}.ipynb"),
        lambda run: run.is_job and os.path.basename(word) in run.name.split(),
    )
    return next((listed.run for test in tests for listed in runs if test(listed.run)), None)


def previous(runs: Sequence[Listed], own: OwnRun, keys: Sequence[str]) -> Run | None:
    """Of this notebook. Where there are no `keys`, as in a shell, the last of all to have ended."""
    others = [listed for listed in runs if listed.run.id != own.outbox.id and listed.fate.status != "running"]
    if not keys:
        return max((listed.run for listed in others), key=lambda run: run.last_time, default=None)
    runs_with_a_key = (
        listed.run for key in keys for listed in others if key in listed.run.header.get("keys", ())
    )
    return next(runs_with_a_key, None)


def own_record(own: OwnRun, outline: UsageRecord) -> UsageRecord:
    """The file, and the lines that are still on their way to it. The cell that asks is left out."""
    outbox = own.outbox
    unwritten = outbox.unwritten()
    run = Run(outbox.path, {"id": outbox.id, "name": "", "started": 0})
    if outbox.header is not None:
        with log.suppress(OSError, UnreadableError):
            run = read(outbox.path)
    run.add_lines(unwritten)
    if outbox.has_dropped:  # The widget's outline is coarser, but has no hole.
        with outline.lock:
            run.record.timelines = {device: line.copy() for device, line in outline.timelines.items()}
            run.record.highlights = dict(outline.highlights)
    return run.record


class Deleted(NamedTuple):
    runs: int
    failure: OSError | None


def delete_ended(paths: Iterable[str]) -> Deleted:
    """And damaged files, and drafts that were left behind. A run whose process is alive stays."""
    count, failure, folders = 0, None, set()
    for path in paths:
        try:
            if not _may_be_written(path):
                os.unlink(path)
                count += path.endswith(folder.SUFFIX)
                folders.add(os.path.dirname(path))
        except FileNotFoundError:
            log.swallowed()
        except OSError as error:
            log.swallowed()
            failure = error
    for each in folders:
        folder.forget_deleted(each)
    return Deleted(count, failure)


def _may_be_written(path: str) -> bool:
    try:
        run = read(path.removesuffix(".draft"), last_bytes=_ENDS[0])
    except FileNotFoundError:
        log.swallowed()
        return False
    except UnreadableError as error:
        log.swallowed()
        return error.is_newer and not folder.is_too_old(os.stat(path))
    return run.ending is None and may_be_alive(run)
