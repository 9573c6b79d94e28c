"""`accel-widget watch`: the widget's frames, as a table that fits the terminal.

Where room is short, what matters least gives way first.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
import socket
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from accel_widget import log
from accel_widget.session.kernel import session
from accel_widget.text.outside import clipped, printable
from accel_widget.text.outside import width as text_width
from accel_widget.views.info import availability, holder_name, holder_shares, now
from accel_widget.views.machine import Activity, Card, Gauge, View
from accel_widget.widget.frames import Frames

_GAP = "  "
_SHORTEST_BAR, _LONGEST_BAR, _SHORTEST_HOLDER = 8, 20, 8
_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_COLOURS = {"free": _GREEN, "busy": _YELLOW, "claimed": _YELLOW, "unavailable": _RED}
_SEVERITIES = {"error": _RED, "warning": _YELLOW}
_ASCII = str.maketrans("█░·×…", "#.-x~", "°")
_FOR_FIXES = ("For the fixes, run:", "accel-widget doctor")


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


class Space(NamedTuple):
    """None is no limit."""

    width: int | None
    height: int | None
    has_colour: bool = False
    is_unicode: bool = True


class _Line(NamedTuple):
    text: str
    style: str = ""
    # The part that has the style.
    start: int = 0
    end: int | None = None


def table(view: View, activity: Activity, statuses: Mapping[int, str], space: Space) -> list[str]:
    """`statuses` says, by PID, whether a holder is idle or orphaned."""
    width, cards = space.width or 10_000, view["cards"]
    header, *rows = _rows(cards, activity, width)
    top = [_title(view, activity, width, is_dated=space.height is None), *([header] if cards else [])]
    notices = _notices(view, width)
    room = (space.height or 1_000_000) - len(top)
    # The devices come before the notices, but a fault is never left without a line.
    notices = _cut(notices, max(room - len(rows), min(room // 4, 3), 1), "lines: see accel-widget doctor")
    room -= len(notices)
    body = (
        _cut(rows, room, "devices") if len(rows) > room else _with_holders(rows, cards, statuses, room, width)
    )
    return [_drawn(line, space) for line in [*top, *body, *notices][: space.height]]


def _title(view: View, activity: Activity, width: int, *, is_dated: bool) -> _Line:
    """In a log, a table outlasts its day."""
    clock = now() if is_dated else time.strftime("%H:%M:%S")
    summary, models, host = view["summary"], view["models"], (activity["cpu"], activity["ram"])
    # The models go together, since some of them would pass for the whole machine.
    for parts in ([*summary, *host], [*models, *host], models, []):
        if len(text := " · ".join(filter(None, (clock, *parts)))) <= width:
            break
    return _Line(text, _BOLD)


def _rows(cards: Sequence[Card], activity: Activity, width: int) -> list[_Line]:
    """The header, and a row for each device."""
    states = [_state(card) for card in cards]
    metrics = [(*activity["metrics"].get(card["id"], ()), "", "", "") for card in cards]
    columns = {
        "id": ["Device", *(card["id"] for card in cards)],
        "name": ["Name", *(card["name"] for card in cards)],
        "state": ["State", *states],
        "bar": ["", *(" " * _SHORTEST_BAR for _ in cards)],
        "memory": ["Memory used", *(card["gauge"]["text"] for card in cards)],
        "load": ["Activity", *(figures[0] for figures in metrics)],
        "heat": ["", *(figures[1] for figures in metrics)],
        "power": ["", *(figures[2] for figures in metrics)],
    }
    widths = {name: max(map(len, cells)) for name, cells in columns.items()}
    # Where all are of one model, the title names it.
    is_mixed = len({card["name"] for card in cards}) > 1
    spare = ["power", "heat", "bar", "name"] if is_mixed else ["name", "power", "heat", "bar"]
    for name in (*spare, "load"):
        if _total(widths) > width:
            del widths[name]
    if "bar" in widths:
        widths["bar"] = min(_SHORTEST_BAR + width - _total(widths), _LONGEST_BAR)
        columns["bar"][1:] = [_bar(card["gauge"], widths["bar"]) for card in cards]
    # Figures line up on the right.
    cells = [
        [cell.ljust(size) if name in ("id", "name", "state") else cell.rjust(size) for cell in columns[name]]
        for name, size in widths.items()
    ]
    header, *rows = (_GAP.join(row).rstrip() for row in zip(*cells, strict=True))
    start = sum(widths[name] + len(_GAP) for name in ("id", "name") if name in widths)
    coloured = zip(rows, states, strict=True)
    return [_Line(header, _DIM), *(_Line(r, _COLOURS.get(s, ""), start, start + len(s)) for r, s in coloured)]


def _total(widths: dict[str, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _state(card: Card) -> str:
    """An old reading must not promise a free device, and nor must one that is outside the allocation."""
    state = "stale" if card["late"] and not card["starting"] else availability(card)
    return "outside" if state == "free" and card["outside"] else state


def _bar(gauge: Gauge, width: int) -> str:
    if gauge["used"] is None or not gauge["total"]:
        return ""
    return ("█" * min(round(width * gauge["used"] / gauge["total"]), width)).ljust(width, "░")


def _with_holders(
    rows: Sequence[_Line], cards: Sequence[Card], statuses: Mapping[int, str], room: int, width: int
) -> list[_Line]:
    """Each holder on a line, else those of a device on one, else on one for as many devices as fit."""
    below = [_each_on_a_line(card, statuses, width - len(_GAP)) for card in cards]
    room -= len(rows)
    is_crowded = sum(map(len, below)) > room
    lines = []
    for row, card, texts in zip(rows, cards, below, strict=True):
        shown = [_in_one_line(card, width - len(_GAP))][:room] if is_crowded and texts else texts
        room -= len(shown)
        lines += [row, *(_Line(f"{_GAP}{text}", _DIM) for text in shown)]
    return lines


def _each_on_a_line(card: Card, statuses: Mapping[int, str], width: int) -> list[str]:
    holders = []
    for share in holder_shares(card):
        detail = " · ".join(filter(None, (share["detail"], statuses.get(share["pid"] or 0))))
        holders.append(_keeping_size(holder_name({**share, "detail": detail}), share["size"], width))
    return [*holders, *_remarks(card)]


def _remarks(card: Card) -> list[str]:
    if card["outside"]:
        return [*card["remarks"], "outside your allocation"]
    return list(card["remarks"])


def _keeping_size(who: str, size: str, width: int) -> str:
    """A holder's memory matters more than the end of its name."""
    room = width - len(f": {size}")
    if room >= _SHORTEST_HOLDER:
        who = clipped(who, room)
    return f"{who}: {size}"


def _in_one_line(card: Card, width: int) -> str:
    holders = [_keeping_size(share["title"], share["size"], width) for share in holder_shares(card)]
    texts = [*holders, *_remarks(card)]
    for count in range(len(texts), 0, -1):
        line = "; ".join(texts[:count]) + (f"; {len(texts) - count} more" if texts[count:] else "")
        if text_width(line) <= width:
            break
    return line


def _notices(view: View, width: int) -> list[_Line]:
    lines = [_Line(text) for text in textwrap.wrap(view["empty_message"] or "", width)]
    faults = [finding for finding in view["findings"] if finding["severity"] in _SEVERITIES]
    for fault in sorted(faults, key=lambda finding: finding["severity"] != "error"):
        text = f"{fault['severity'].capitalize()}: {fault['message']}"
        lines += [_Line(part, _SEVERITIES[fault["severity"]]) for part in textwrap.wrap(text, width)]
    return lines + [_Line(text) for text in _FOR_FIXES if faults]


def _cut(lines: Sequence[_Line], room: int, what: str) -> list[_Line]:
    if len(lines) <= room:
        return list(lines)
    if room <= 1:
        return list(lines[: max(room, 0)])
    return [*lines[: room - 1], _Line(f"… {len(lines) - room + 1} more {what}", _DIM)]


def _drawn(line: _Line, space: Space) -> str:
    text = printable(line.text)
    if space.width:
        text = clipped(text, space.width)
    if not space.is_unicode:
        text = text.translate(_ASCII)
    if not (space.has_colour and line.style):
        return text
    end = len(text) if line.end is None else line.end
    return f"{text[: line.start]}\x1b[{line.style}m{text[line.start : end]}\x1b[0m{text[end:]}"
