"""What `accel-widget run` says: a pin's replies and refusals, on stderr."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Sequence
from itertools import dropwhile

from accel_widget import log
from accel_widget.system.command_line import script
from accel_widget.text.outside import printable

_LONGEST_NAME = 60


def is_assignment(word: str) -> bool:
    return re.match(r"[A-Za-z_]\w*=", word, re.ASCII) is not None


def short_name(command: Sequence[str]) -> str:
    """The program and its script. Cards are saved in notebooks, so no other argument may show."""
    if os.path.basename(command[0]) == "env":
        command = list(dropwhile(is_assignment, command[1:])) or command
        if command[0].startswith("-"):
            return "env"
    files = (word for word in command[1:] if re.fullmatch(r"[^=]+\.(py|sh|ipynb)", word))
    # As for torchrun, bash and papermill.
    name = script(command) or os.path.basename(next(filter(os.path.isfile, files), ""))
    return printable(f"{os.path.basename(command[0])} {name}".strip())[:_LONGEST_NAME]


class Messages(io.StringIO):
    """It also stands in for stdout during a wait, which prints its reasons and then keeps a clock going."""

    def say(self, text: str, end: str = "\n") -> None:
        _to_stderr(f"accel-widget: {text}{end}")

    def write(self, text: str) -> int:
        is_clock = text.startswith("\r") or not text.strip()
        if not is_clock:
            self.say(text, end="" if _is_in_foreground() else "\n")
        elif _is_in_foreground():
            _to_stderr(text)
        return len(text)


def _is_in_foreground() -> bool:
    """A clock would fill a log, and from a job in the background it would write over the prompt."""
    with log.suppress(OSError):
        return os.isatty(2) and (sys.platform == "win32" or os.tcgetpgrp(2) == os.getpgrp())
    return False


def _to_stderr(text: str) -> None:
    # A stderr that is closed or full is no reason to keep the command from running.
    with log.suppress(OSError):
        if text and sys.stderr is not None:
            sys.stderr.write(text)
            sys.stderr.flush()
