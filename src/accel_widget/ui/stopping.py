"""`%accel stop` and `accel-widget stop`: says what will end, asks, and reports."""

from __future__ import annotations

import re
import sys
from typing import Any

from accel_widget import log
from accel_widget.holders.advice import described
from accel_widget.holders.question import StopError, consequences
from accel_widget.pinning.amounts import SpellingError
from accel_widget.session.kernel import session
from accel_widget.text.advice import Advice, accel

_MISTAKE = 2


def stop_from_cell(shell: Any, text: str, *, yes: bool, kill: bool) -> None:
    # A kernel's stdin is no terminal. Under papermill or nbconvert, it may not ask its front end either.
    kernel = getattr(shell, "kernel", None)
    can_ask = getattr(kernel, "_allow_stdin", True) if kernel else _has_terminal()
    _stop(_parse_pid(text), yes=yes, kill=kill, can_ask=can_ask)


def stop_from_shell(text: str, *, yes: bool, kill: bool) -> int:
    """Returns the exit status."""
    try:
        return 0 if _stop(_parse_pid(text), yes=yes, kill=kill, can_ask=_has_terminal()) else 1
    except (StopError, SpellingError) as error:
        log.swallowed()
        print(error, file=sys.stderr)
        return 1 if isinstance(error, StopError) else _MISTAKE


def _has_terminal() -> bool:
    """With the output in a pipe or a file, nobody would see the question."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _parse_pid(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        given = f", not {text[:40]!r}" if text else ""
        raise SpellingError(Advice(f"stop takes one PID{given}. To list them:", accel("ps")))
    return int(text)


def _stop(pid: int, *, yes: bool, kill: bool, can_ask: bool) -> bool:
    """False if the user says no."""
    question = session().others.ask_to_stop(pid, kill=kill)
    who = described(question.details)
    print(f"{'Killing' if kill else 'Stopping'} {who}." if yes else f"{'Kill' if kill else 'Stop'} {who}?")
    print(*consequences(question), sep="\n", flush=True)
    if not yes and not can_ask:
        line = accel("stop", pid, kill=kill, yes=True)
        raise StopError(Advice("Nothing was stopped, since there is nobody to ask. To go ahead:", line))
    if not yes and not _agrees(f"{'Kill' if kill else 'Stop'} PID {pid}? [y/N] "):
        print("Nothing was stopped.")
        return False
    print(session().others.stop(question))
    return True


def _agrees(prompt: str) -> bool:
    if _has_terminal():  # There, input() would write it to stderr, which may go to a file.
        print(prompt, end="", flush=True)
        prompt = ""
    with log.suppress(EOFError):
        return input(prompt).strip().lower() in ("y", "yes")
    return False
