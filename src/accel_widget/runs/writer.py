"""The child that writes a kernel's journal to its file, and sees how the kernel ends.

The kernel only writes to a pipe, so no disk can slow a cell, and a line that is in the pipe outlasts a crash.
The first line names the file and has its header. The writer answers each batch with the last line's serial
number. After an error, it says why on stderr and ends.
"""

from __future__ import annotations

import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from accel_widget import log
from accel_widget.runs import folder
from accel_widget.runs.witness import Ending, Witness, kills_file
from accel_widget.system.waiting import readable

# Seconds. A reader in another container knows from the file's date that the run is alive.
HEARTBEAT = 2.5
# Seconds between two looks at the count of kills and at the file's size.
LEAST_BETWEEN_LOOKS = 0.75
# A kill of the whole container reaches this process a moment later, and must not pass for a restart.
_SETTLING = 0.1
# Bytes. A file is thinned each time it has doubled, between these two sizes.
_FIRST_THINNING, _LAST_THINNING = 2**20, folder.MOST_BYTES_OF_A_RUN - 2**20
# Seconds. Under Run All, waking for each line would slow the cells.
_GATHERING = 0.02
_STATES: dict[bytes, folder.State] = {b"began": "open", b"opened": "open", b"closed": "over"}


class RunFile:
    """Only one process at a time has it for a run. Its methods raise OSError."""

    def __init__(self, path: str, header: dict[str, Any], pid: int) -> None:
        self._path, self._header = path, header
        self._kills_file = kills_file(header["kill_counters"])
        self._is_job = "command" in header
        self.witness = Witness(pid, self._kills_file, is_job=self._is_job)
        self._written_kills: int | None = None
        self._state: str | None = None
        self._thin_at = _FIRST_THINNING
        self._kept_up_at = 0.0

    def append(self, lines: bytes) -> None:
        try:
            if self._state is None:
                self._open()
            try:
                folder.append(self._path, lines)
            except FileNotFoundError:  # The user has deleted it.
                log.swallowed()
                self._open()
                folder.append(self._path, lines)
        except OSError:
            with log.suppress(OSError):
                if self._state != "over":
                    self._set_state("full")
            raise
        for line in lines.splitlines():
            if state := _STATES.get(kind_of(line)):
                self._set_state(state)

    def _open(self) -> None:
        self._state, self._written_kills = folder.state_of(self._path), None
        if self._state is None:
            self._create()
        elif self._state != "over":
            self._set_state("open")
        size = folder.append(self._path, b"\n")  # It ends a line that was torn.
        self._thin_at = min(max(2 * size, _FIRST_THINNING), _LAST_THINNING)

    def _create(self) -> None:
        runs = os.path.dirname(self._path)
        folder.make_folders(runs)
        if beyond := folder.beyond_the_bounds(runs):
            self._apart(lambda: _delete_ended(beyond))
        try:
            with open(self._path, "wb", opener=folder.open_private) as file:
                file.write(folder.first_line(self._header))
        except OSError:
            with log.suppress(OSError):
                os.unlink(self._path)
            raise
        self._state = "open"
        for key in self._header["keys"]:
            folder.set_latest(self._path, key)

    def _set_state(self, state: folder.State) -> None:
        if state != self._state:
            folder.set_state(self._path, state)
            self._state = state

    def keep_up(self) -> None:
        """Call it after each batch, and at each heartbeat."""
        if time.monotonic() - self._kept_up_at < LEAST_BETWEEN_LOOKS or self._state is None:
            return
        self._kept_up_at = time.monotonic()
        self.witness.keep_up()
        if self.witness.kills != self._written_kills:
            self.write_kills()
        with log.suppress(FileNotFoundError):
            facts = os.stat(self._path)
            if time.time() - facts.st_mtime > HEARTBEAT / 2:
                os.utime(self._path)
            if facts.st_size > self._thin_at:
                self._apart(lambda: _thin(self._path))
                size = os.stat(self._path).st_size
                if size > _LAST_THINNING:
                    self._set_state("full")
                    raise OSError(0, "The run's file is full, and could not be thinned")
                self._thin_at = min(max(2 * size, _FIRST_THINNING), _LAST_THINNING)

    def write_kills(self) -> None:
        """For an end that the witness does not live to see."""
        if (kills := self.witness.kills) is not None:
            self.append(folder.as_line([0, "kills", [self._kills_file, kills]]))
        self._written_kills = kills

    def _apart(self, work: Callable[[], None]) -> None:
        """In a fork, so that the modules and the memory that it takes are given back."""
        if sys.platform == "win32" or self._is_job:  # A job's recorder has the modules already.
            work()
        elif child := os.fork():
            with log.suppress(ChildProcessError):  # It has ended, and was reaped at once.
                os.waitpid(child, 0)
        else:
            try:
                work()
            finally:
                os._exit(0)

    def end(self, ending: Ending) -> None:
        self.append(folder.as_line([0, "ending", ending]))


def kind_of(line: bytes) -> bytes:
    """Of a line of the journal, without parsing it."""
    return line.split(b'"', 2)[1]


def _delete_ended(paths: list[str]) -> None:
    from accel_widget.runs.catalogue import delete_ended

    delete_ended(paths)


def _thin(path: str) -> None:
    from accel_widget.runs.run import thin

    thin(path)
    _delete_ended(folder.beyond_the_bounds(os.path.dirname(path)))


class _Writer:
    def __init__(self, kernel: int, answers: int) -> None:
        self._answers = answers
        self._unread = b""
        while b"\n" not in self._unread:
            self._unread += os.read(0, 1 << 16) or sys.exit()
        first, _, self._unread = self._unread.partition(b"\n")
        path, header = json.loads(first)
        self._file = RunFile(path, header, kernel)
        self._is_paused = False

    def run(self) -> None:
        witness = self._file.witness
        witness.leave_canary()
        if sys.platform != "win32":
            os.setsid()
        try:
            self._write_until(witness.watch(settling=_SETTLING))
        finally:
            witness.end_canary()

    def _write_until(self, has_ended: int) -> None:
        self._write_whole_lines()
        sources = [0, has_ended]
        while not self._is_paused:
            self._file.keep_up()
            if 0 in readable(sources, HEARTBEAT):
                if not (data := os.read(0, 1 << 16)):
                    sources.remove(0)
                self._unread += data
                self._write_whole_lines()
                if b'"ran"' in data:
                    time.sleep(_GATHERING)
            elif ending := self._file.witness.ending:
                self._file.end(ending)
                return

    def _write_whole_lines(self) -> None:
        lines, newline, self._unread = self._unread.rpartition(b"\n")
        if not lines:
            return
        self._file.append(lines + newline)
        last = lines.rpartition(b"\n")[2]
        self._is_paused = kind_of(last) == b"paused"
        if self._is_paused:
            self._file.write_kills()  # At the end, where a list of runs looks.
        with log.suppress(BrokenPipeError):  # The kernel has ended.
            os.write(self._answers, last[1 : last.index(b",")] + b"\n")


def serve(_name: str, kernel: int, answers: int) -> NoReturn:
    if sys.platform != "win32":
        # They were blocked for the start, in the kernel's process group. The canary inherits the ignoring.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
    gc.enable()
    try:
        _Writer(kernel, answers).run()
    except OSError as error:
        print(error.strerror, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
