"""`%accel stop` and `accel-widget stop`: says what will end, asks, and reports."""

from __future__ import annotations

import re
import sys

from accel_widget import log
from accel_widget.holders import stopping
from accel_widget.holders.process_info import described
from accel_widget.holders.stopping import StopError, consequences
from accel_widget.session.kernel import session
from accel_widget.text.advice import Advice, accel
from accel_widget.text.host import current_host, running_shell
from accel_widget.text.reply import MistakeError


def stop(pid: str = "", *, yes: bool = False, kill: bool = False) -> int:
    request = stopping.ask_to_stop(_parse_pid(pid), session().others, kill=kill)
    number = request.details.holder.pid
    verb = "Kill" if kill else "Stop"
    if yes:
        print(f"{'Killing' if kill else 'Stopping'} {described(request.details)}.")
    else:
        print(f"{verb} {described(request.details)}?")
    print(*consequences(request), sep="\n", flush=True)
    if not yes and not _can_ask():
        go_ahead = accel("stop", number, kill=kill, yes=True)
        raise StopError(Advice("Nothing was stopped, since there is nobody to ask. To go ahead:", go_ahead))
    if not yes and not _agrees(f"{verb} PID {number}? [y/N] "):
        print("Nothing was stopped.")
        return 1
    print(stopping.stop(request, session().others))
    return 0


def _can_ask() -> bool:
    """A kernel's stdin is no terminal. Under papermill or nbconvert, it may not ask its front end either."""
    if kernel := getattr(running_shell(), "kernel", None):
        return getattr(kernel, "_allow_stdin", True)
    return _has_terminal()


def _has_terminal() -> bool:
    """With the output in a pipe or a file, nobody would see the question."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _parse_pid(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) == 0:
        given = f", not {text[:40]!r}" if text else ""
        raise MistakeError(Advice(f"stop takes one PID{given}. To list them:", accel("ps")))
    return int(text)


def _agrees(prompt: str) -> bool:
    if _has_terminal():  # There, input() would write it to stderr, which may go to a file.
        print(prompt, end="", flush=True)
        prompt = ""
    try:
        return input(prompt).strip().lower() in ("y", "yes")
    except EOFError:
        log.swallowed()
        return False
    except KeyboardInterrupt:
        if current_host() == "ipython":  # It stops Run All too, and has no traceback.
            raise StopError("Nothing was stopped.") from None
        print("\nNothing was stopped.")
        raise
