"""Runs in an engine's worker: starts the reader there, and passes on its requests and answers."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Visitor:
    """No method waits, since a Dask worker calls them on its event loop."""

    def __init__(self, boot: str, package: bytes, on_end: Callable[[], object]) -> None:
        self.started = self._awaited = self._uncancellable()
        self._reader: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._is_leaving = False
        self._failure: Exception | None = None
        threading.Thread(
            target=self._run, args=(boot, package, on_end), name="accel_widget", daemon=True
        ).start()

    @staticmethod
    def _uncancellable() -> Future[str]:
        future: Future[str] = Future()
        future.set_running_or_notify_cancel()
        return future

    def ask(self, request: dict[str, Any]) -> Future[str]:
        """Once it has `started`. A reader that is still at work on one request gets no other."""
        with self._lock:
            if self._awaited.done():
                self._awaited = self._uncancellable()
                if self._failure is None:
                    self._write(json.dumps(request).encode() + b"\n")
                else:
                    self._awaited.set_exception(self._failure)
            return self._awaited

    def leave(self) -> None:
        """An empty line, since a process that the worker has forked would keep the pipe from closing."""
        with self._lock:
            self._is_leaving = True
            if self.started.done() and self._failure is None:
                self._write(b"\n")

    def _write(self, data: bytes) -> None:
        assert self._reader is not None
        assert self._reader.stdin is not None
        # A reader that has ended shows as the end of its answers, whose last line says why.
        with contextlib.suppress(BrokenPipeError, ValueError):
            while data:
                data = data[os.write(self._reader.stdin.fileno(), data) :]

    def _run(self, boot: str, package: bytes, on_end: Callable[[], object]) -> None:
        try:
            failure: Exception = RuntimeError(f"its reader has ended. {self._follow_reader(boot, package)}")
        except Exception as error:  # The kernel is told of it, and logs it.
            failure = error
        with self._lock:
            self._failure = failure
            if not self._awaited.done():
                self._awaited.set_exception(failure)
        on_end()

    def _follow_reader(self, boot: str, package: bytes) -> str:
        """Until it ends. Returns its last line that was no answer, such as the end of a traceback."""
        paths = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
        last_words = ""
        with subprocess.Popen(
            [sys.executable, "-S", "-c", boot, str(len(package)), *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,  # Ray would show it in the notebook.
            cwd=os.sep,  # The worker's folder may have a json.py of the user's.
            start_new_session=True,
        ) as self._reader:
            assert self._reader.stdout is not None
            self._write(package)
            for line in self._reader.stdout:
                text = line.decode(errors="replace").strip()
                with self._lock:
                    if not text.startswith('{"') or self._awaited.done():
                        last_words = text or last_words
                        continue
                    self._awaited.set_result(text)
                    if self._is_leaving and self._awaited is self.started:
                        self.leave()
        return last_words
