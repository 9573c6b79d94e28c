"""Text that we did not write, such as a process's name: how it is marked, made safe to show, and measured.

A finding can end up in a public report. So whatever it takes from a variable, a tool, an error or the user's
files goes through `outside` or `quoted`, which mark it for doctor/redaction.py. `printable` drops the marks.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from itertools import cycle

# Most of a table is Latin letters and a gauge's blocks, which need no looking up.
_MAYBE_NOT_ONE_COLUMN = "[^\0-\u02ff█░]"
# Unicode keeps these two for marks within a text. Neither is printable, so no outside text can bring its own.
_START, _END = "\ufff9", "\ufffb"
_MARKED = f"{_START}([^{_END}]*){_END}?"


def outside(value: object) -> str:
    return f"{_START}{printable(str(value))}{_END}"


def quoted(value: object, longest: int | None = None) -> str:
    """As {value!r} writes it, but marked."""
    return outside(repr(value)[:longest])


def unmarked(text: str) -> str:
    return text.replace(_START, "").replace(_END, "")


def rewritten(text: str, ours: Callable[[str], str], theirs: Callable[[str], str]) -> str:
    """With each marked part put through `theirs`, and the words between those through `ours`."""
    parts = re.split(_MARKED, text)
    return "".join(rewrite(part) for rewrite, part in zip(cycle((ours, theirs)), parts))


def printable(text: str) -> str:
    """With line breaks, terminal escapes, direction overrides and broken bytes disarmed."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\ufffd" for character in unmarked(text))


def width(text: str) -> int:
    """In a terminal's columns. Chinese, Japanese, Korean and emoji take two, and an accent takes none."""
    columns = len(text)
    for character in re.findall(_MAYBE_NOT_ONE_COLUMN, text):
        if unicodedata.combining(character):
            columns -= 1
        elif unicodedata.east_asian_width(character) in ("W", "F"):
            columns += 1
    return columns


def clipped(text: str, columns: int) -> str:
    """With an ellipsis in place of what does not fit."""
    if width(text) <= columns:
        return text
    text = text[:columns]
    while text and width(text) >= columns:
        text = text[:-1]
    return f"{text}…"
