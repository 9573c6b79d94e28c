"""`accel-widget watch`: the widget's frames, drawn as a table in a terminal."""

from __future__ import annotations

import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from accel_widget import log
from accel_widget.cli.watch_table import Space, table
from accel_widget.session.kernel import session
from accel_widget.widget.frames import Frames


def watch() -> int:
    """Returns the exit status."""
    settings = session().settings
    settings.pause_after, settings.record = 0, False  # No kernel is kept awake, and there is no timeline.
    if sys.stdout is None:
        return 0
    is_screen = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    frames = Frames(session(), session().refresh(wait_for_start=False), session().others.watcher)
    draw = _on_screen if is_screen else _one_after_another
    return draw(frames)


def _next_table(frames: Frames, space: Space) -> list[str]:
    activity = frames.next()["activity"]
    supervisor = session().supervisor
    view = frames.view
    if supervisor.vendors and not supervisor.reports and view["cards"]:
        # A slow driver has started, and has yet to list its devices. This is no machine without any.
        view = {**view, "cards": (), "empty_message": "Reading the devices…"}
    statuses = {holder["pid"]: holder["status"] for holders in frames.holders.values() for holder in holders}
    return table(view, activity, statuses, space)


def _on_screen(frames: Frames) -> int:
    has_colour, status = not os.environ.get("NO_COLOR"), None
    with Screen() as screen:
        _listen(screen.wake)
        while status is None:
            screen.draw(_next_table(frames, Space(*_size(), has_colour, _is_unicode())))
            status = screen.wait()
    return status


def _one_after_another(frames: Frames) -> NoReturn:
    is_due = threading.Event()
    _listen(is_due.set)
    while True:
        width = _size()[0] if sys.stdout.isatty() else shutil.get_terminal_size((0, 0)).columns
        lines = _next_table(frames, Space(width or None, None, False, _is_unicode()))
        print(*lines, "", sep="\n", flush=True)
        time.sleep(session().settings.interval / 2)  # Frames come close together as the probes start.
        is_due.clear()
        is_due.wait()


def _listen(listener: Callable[[], None]) -> None:
    session().supervisor.listen(listener, hardware=True)
    session().supervisor.touch()


def _size() -> tuple[int, int]:
    """The terminal knows best: COLUMNS and LINES do not follow a resize."""
    own = os.get_terminal_size(sys.stdout.fileno())
    assumed = shutil.get_terminal_size()
    return own.columns or assumed.columns or 80, own.lines or assumed.lines or 24


def _is_unicode() -> bool:
    return sys.stdout.encoding.lower().startswith("utf")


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
