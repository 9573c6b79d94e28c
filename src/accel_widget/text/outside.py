"""Text that we did not write, such as a process's name: how it is made safe to show, and measured."""

from __future__ import annotations

import re
import unicodedata

# Most of a table is Latin letters and a gauge's blocks, which need no looking up.
_MAYBE_NOT_ONE_COLUMN = re.compile("[^\0-\u02ff█░]")


def printable(text: str) -> str:
    """With line breaks, terminal escapes, direction overrides and broken bytes disarmed."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def width(text: str) -> int:
    """In a terminal's columns. Chinese, Japanese, Korean and emoji take two, and an accent takes none."""
    columns = len(text)
    for character in _MAYBE_NOT_ONE_COLUMN.findall(text):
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
