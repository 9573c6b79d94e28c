"""The line after `%accel`: its comment, its options and its {variables}."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from IPython.core.error import UsageError

from accel_widget.pinning.amounts import SpellingError

_VARIABLE = r"\$?\{([^{}]*)\}|\$(\w+)"
_OPTION = re.compile(r"(?<!\S)(?:-n(?=\d)|--?[A-Za-z][^\s{}=]*)(?![^{]*\})")  # Not within braces.
# A word, perhaps quoted or with braces, and then perhaps a unit, as in 20 GiB.
_VALUE = re.compile(
    r"""=?\s*(?!--?[a-z])("[^"]*"|'[^']*'|(?:\{[^{}]*\}|\S)+"""
    r"(?:\s+(?:[kmgt]i?b?|b|%|[smh]|sec\w*|min\w*|hours?)(?!\S))?)",
    re.I,
)


def split_command(line: str) -> tuple[str, str]:
    # A # inside braces belongs to the expression.
    before_comment = re.match(r"(?:\{[^{}]*\}|[^#])*", line)
    command, *rest = (before_comment[0] if before_comment else "").split(None, 1) or [""]
    return command, "".join(rest).strip()


def take_options(command: str, text: str, known: Collection[str]) -> tuple[str, dict[str, str]]:
    """The rest of the text, and each option's value. In `known`, "--wait 10m" is one that takes a value."""
    examples = {name: example for name, _, example in (option.partition(" ") for option in known)}
    options: dict[str, str] = {}
    while match := _OPTION.search(text):
        name, end = match[0], match.end()
        if name not in examples:
            takes = f"takes {', '.join(examples)}" if known else "takes no option"
            raise UsageError(f"%accel {command} {takes}, not {name!r}. See %accel help.")
        if examples[name] and name in options:
            raise UsageError(f"{name} is given twice.")
        options[name] = ""
        if examples[name]:
            if not (value := _VALUE.match(text, end)):
                raise UsageError(f"{name} needs a value, as in {name} {examples[name]}.")
            options[name], end = value[1].strip("'\""), value.end()
        elif text.startswith("=", end):
            raise UsageError(f"{name} takes no value.")
        text = text[: match.start()] + text[end:]
    return text.strip(), options


def expand(text: str, namespace: dict[str, Any], spell: Callable[[object], str]) -> str:
    """Fill in variables. IPython's own expansion would let an undefined or empty one pass in silence."""

    def value(match: re.Match[str]) -> str:
        try:
            return spell(eval((match[2] or match[1]).strip(), namespace))
        except SpellingError:
            raise
        except Exception as error:
            raise UsageError(f"{match[0]} has no value ({type(error).__name__}: {error}).") from None

    return re.sub(_VARIABLE, value, text)
