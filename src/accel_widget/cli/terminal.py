"""The terminal's second screen, which is given back however this process ends or is suspended."""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
from collections.abc import Sequence
from typing import Any

from accel_widget import log

if sys.platform == "win32":
    _ENDING = _SIGNALS = (signal.SIGINT, signal.SIGTERM)
else:
    import termios
    import tty

    _ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    _SIGNALS = (*_ENDING, signal.SIGTSTP, signal.SIGWINCH)

# The second screen, with no cursor and no wrapping of lines; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


class Screen:
    def __init__(self) -> None:
        # A signal writes its number here, so that it is dealt with between two frames and never within one.
        self._events, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._handlers: dict[int, Any] = {}
        self._key_settings: list[Any] | None = None

    def __enter__(self) -> Screen:
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        self._take()
        return self

    def __exit__(self, *_: object) -> None:
        self._give_back()
        signal.set_wakeup_fd(-1)
        self._events.close()
        self._waker.close()

    def draw(self, lines: Sequence[str]) -> None:
        """The lines must fit. A row is cleared first, since clearing after a full one would cost its end."""
        *above, last = lines
        _write("\x1b[H" + "".join(f"\x1b[K{line}\r\n" for line in above) + f"\x1b[J{last}")

    def wake(self) -> None:
        """Safe in the reader thread."""
        with log.suppress(OSError):
            self._waker.send(b"\0")

    def wait(self) -> int | None:
        """Until it is time to draw again. Returns an exit status if it is time to end instead."""
        keys = [] if self._key_settings is None else [0]
        ready = select.select([self._events.fileno(), *keys], [], [])[0]
        signals = self._events.recv(4096) if self._events.fileno() in ready else b""
        if ending := [number for number in signals if number in _ENDING]:
            return 128 + ending[0]
        if sys.platform != "win32" and signal.SIGTSTP in signals:
            self._give_back()
            signal.raise_signal(signal.SIGTSTP)
            self._take()
        elif keys and 0 in ready:
            typed = os.read(0, 4096)
            return 0 if not typed or b"q" in typed.lower() else None
        return None

    def _take(self) -> None:
        if sys.platform == "win32":
            os.system("")  # It leaves the console able to read escape sequences.
        else:
            with log.suppress(termios.error):  # stdin need not be a terminal.
                # A job in the background stops here, with the shell's settings and our signals untouched.
                termios.tcdrain(0)
                self._key_settings = termios.tcgetattr(0)
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._handlers[number] = signal.signal(number, lambda *_: None)
        if sys.platform != "win32" and self._key_settings is not None:
            tty.setcbreak(0)
        _write(_ENTER)

    def _give_back(self) -> None:
        with log.suppress(OSError):  # The terminal may have gone.
            _write(_LEAVE)
        if sys.platform != "win32" and self._key_settings is not None:
            with log.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, self._key_settings)
        self._key_settings = None
        while self._handlers:
            signal.signal(*self._handlers.popitem())


def _write(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()
