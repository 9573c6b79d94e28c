"""The kernel's end of the pipe to its writer. Nothing here waits for the disk while a cell could.

A line stays here until the writer says that it is in the file. So the file and `unwritten()` together are
the record, even where the disk is full or hangs.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from accel_widget import log
from accel_widget.probe.launch import Launch
from accel_widget.runs import folder
from accel_widget.system import installation
from accel_widget.system.waiting import readable
from accel_widget.text.outside import printable

_WRITER = "runs.writer"
_MOST_UNWRITTEN = 2**20
# Seconds until a writer that could not write is tried again.
_RETRY = 30.0
_WAIT_FOR_THE_END = 1.0
# Reading the writer's answers after every line would cost as much as sending it.
_MOST_UNANSWERED = 32


class _Line(NamedTuple):
    serial: int
    text: bytes
    is_dispensable: bool


class Outbox:
    def __init__(self) -> None:
        self.id = os.urandom(4).hex()
        self.path = os.path.join(folder.runs_folder(), self.id + folder.SUFFIX)
        # None until the run has started. Lines wait here until then.
        self.header: dict[str, Any] | None = None
        # Why the last writer could not write, and whether lines have been dropped for want of one.
        self.failure: str | None = None
        self.has_dropped = False
        self._lock = threading.RLock()
        self._writer: Launch | None = None
        self._retry_at = 0.0
        self._unsent: deque[_Line] = deque()
        self._unsent_bytes = 0
        self._sent: deque[_Line] = deque()
        self._rest = b""  # What the pipe has not taken yet of the last that were sent.

    @property
    def has_writer(self) -> bool:
        with self._lock:
            if self._writer is not None and self._writer.status is not None:
                self._take_leave(self._writer)
            return self._writer is not None

    def unwritten(self) -> list[bytes]:
        """Some may be in the file by now. Read it after this."""
        with self._lock:
            return [line.text for line in (*self._sent, *self._unsent)]

    def add(self, serial: int, line: bytes, *, is_dispensable: bool) -> None:
        with self._lock:
            self._unsent.append(_Line(serial, line, is_dispensable))
            self._unsent_bytes += len(line)
            if self._unsent_bytes > _MOST_UNWRITTEN:
                self._drop_a_quarter()

    def _drop_a_quarter(self) -> None:
        dropped = set()
        for line in sorted(self._unsent, key=lambda line: not line.is_dispensable):
            if self._unsent_bytes <= _MOST_UNWRITTEN * 3 // 4:
                break
            dropped.add(line.serial)
            self._unsent_bytes -= len(line.text)
        self._unsent = deque(line for line in self._unsent if line.serial not in dropped)
        self.has_dropped = True

    def flush(self) -> None:
        with self._lock, log.suppress(OSError):
            if not self.has_writer and self._unsent:
                self._start_writer()
            if self._writer is not None:
                self._send(self._writer)

    def write_with(self, append: Callable[[bytes], None]) -> None:
        """In place of a writer, for a process that has no cell to slow. If it raises, the lines stay."""
        with self._lock:
            if self._unsent:
                append(b"".join(line.text for line in self._unsent))
                self._unsent.clear()
                self._unsent_bytes = 0

    def _start_writer(self) -> None:
        if self.header is None or time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + _RETRY  # Unless it starts.
        if installation.has_changed():
            self.failure = installation.what_changed()
            return
        self._writer = Launch(_WRITER, stays_in_our_group=True)
        self._retry_at = 0.0
        if hasattr(os, "set_blocking"):
            os.set_blocking(self._writer.requests.fileno(), False)
        self._rest = folder.as_line([self.path, self.header])

    def _send(self, writer: Launch) -> None:
        if len(self._sent) > _MOST_UNANSWERED:
            self._read_answers(writer)
        while self._rest or self._unsent:
            # Only so much as a pipe takes, so that the rest stays within its bound.
            while self._unsent and len(self._rest) < 1 << 16:
                line = self._unsent.popleft()
                self._unsent_bytes -= len(line.text)
                self._sent.append(line)
                self._rest += line.text
            if not (count := writer.requests.write(self._rest)):
                return
            self._rest = self._rest[count:]

    def _read_answers(self, writer: Launch) -> None:
        if readable([writer.answers.fileno()], 0) and (serials := writer.answers.read(1 << 16).split()):
            self.failure = None
            # A preloaded library can print anything before boot.py takes the channel.
            written = int(serials[-1]) if serials[-1].isdigit() else 0
            while self._sent and self._sent[0].serial <= written:
                self._sent.popleft()

    def _take_leave(self, writer: Launch) -> None:
        """Of a writer that has ended. What it did not write goes to the next."""
        self._read_answers(writer)
        if (writer.status or 0) > 0:
            said = writer.stderr.read(1 << 12) if readable([writer.stderr.fileno()], 0) else b""
            self.failure = printable(said.decode(errors="replace").strip().rpartition("\n")[2]) or "It failed"
            self._retry_at = time.monotonic() + _RETRY
        writer.close_pipes()
        self._unsent.extendleft(reversed(self._sent))
        self._unsent_bytes += sum(len(line.text) for line in self._sent)
        self._sent.clear()
        self._writer, self._rest = None, b""

    def await_the_pause(self) -> None:
        """The writer ends once it has written a line `paused`. One that hangs is kept for the next cell."""
        if (writer := self._writer) is None:
            return
        end = time.monotonic() + _WAIT_FOR_THE_END
        while writer.status is None and time.monotonic() < end:
            time.sleep(0.005)
            self.flush()
        self.flush()
