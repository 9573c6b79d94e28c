"""What the record takes from a cell's text."""

from __future__ import annotations

import re

from accel_widget.model import printable

# With anything else on its line, or with no code below it, IPython calls the magic, which says what is wrong.
_MAGIC = re.compile(r"\s*%%accel[ \t]*(?:#.*)?\r?\n(?=\s*\S)")
_LONGEST, _SHORT = 120, 40
_NAME = r"(?:token|key|secret|passw(?:or)?d|pwd|auth|credentials?)(?![a-z])"
# The first group is what stays.
_SECRETS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""({_NAME}["'\]]*\s*(?::\s*\w+\s*)?[=:,]\s*[a-z]?["'])[^"']+""",  # api_key = "…"
        rf"""(^[%!].*?{_NAME}[= ]+)[^\s"']+""",  # %env HF_TOKEN=…
        r"""(\blogin[( ]+["']?)[^\s"')=]+(?=[\s"']|$)""",  # wandb.login("…")
        r"(://)[^/\s@]+(?=@)",  # https://…@host
        r"""(["'_-])(?=[a-z]*\d|[a-z]{30})[a-z0-9]{20,}""",  # Too long to be a word.
    )
)


def is_measured(cell: str) -> bool:
    return bool(_MAGIC.match(cell))


def without_magic(cell: str) -> str:
    return cell[found.end() :] if (found := _MAGIC.match(cell)) else cell


def first_line(cell: str) -> str:
    """It is saved with outputs, and outlasts the cell, so what looks like a secret is left out."""
    line = without_magic(cell).lstrip()[: 4 * _LONGEST].partition("\n")[0]
    for secret in _SECRETS:
        line = secret.sub(r"\1…", line)
    return printable(line[:_LONGEST].expandtabs(1).rstrip())


def cell_title(count: int | None, line: str) -> str:
    short = line if len(line) <= _SHORT else f"{line[: _SHORT - 1]}…"
    return short if count is None else f"[{count}] {short}"
