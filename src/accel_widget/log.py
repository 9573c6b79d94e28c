"""Tells the standard `accel_widget` logger, at debug level, of what would otherwise leave no trace."""

from __future__ import annotations

import functools
import sys
import time
from types import TracebackType

NAME = "accel_widget"
_DEBUG = 10

_to_stderr = False


def copy_to_stderr(is_wanted: bool) -> None:
    """For a probe, which has no logger of its own: the kernel logs its stderr."""
    global _to_stderr
    _to_stderr = is_wanted


def is_enabled() -> bool:
    if _to_stderr:
        return True
    # Whoever has not imported logging has not turned it on, and the probe starts faster without it.
    root = getattr(sys.modules.get("logging"), "root", None)
    if root is None:
        return False
    # getLogger and isEnabledFor take logging's lock. An Interrupt there leaks it, and other threads hang.
    logger = root.manager.loggerDict.get(NAME)
    # Only its own level counts. Many a script sets the root logger to DEBUG, and has no wish to hear from us.
    if not hasattr(logger, "level") or logger.disabled or root.manager.disable >= _DEBUG:
        return False
    return bool(0 < logger.level <= _DEBUG)


def debug(message: str) -> None:
    if _to_stderr:
        print(message, file=sys.stderr, flush=True)
    elif is_enabled():
        from accel_widget import interrupts  # Loaded already, wherever the reader thread runs.

        interrupts.held(_emit)(message)


def _emit(message: str) -> None:
    sys.modules["logging"].getLogger(NAME).debug("%s", message)


def swallowed(error: BaseException | None = None) -> None:
    """Log the error that is being handled, where the code carries on without it."""
    if is_enabled():
        import traceback

        # As text, since a record that kept the exception would keep its frames, and the user's tensors.
        # The errors behind it may be the user's, and a SyntaxError quotes a cell. Either can hold a secret.
        error = error or sys.exc_info()[1]
        lines = traceback.format_exception(error, chain=False)
        if isinstance(error, SyntaxError):
            lines = [*traceback.format_tb(error.__traceback__), type(error).__name__]
        _once("".join(lines).rstrip(), int(time.monotonic() // 60))


@functools.lru_cache(1024)
def _once(trace: str, _minute: int) -> None:
    """A figure that a driver lacks fails again in every frame."""
    debug(f"Carried on after this error:\n{trace}")


class suppress:
    """As in contextlib, but it logs."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        is_expected = kind is not None and issubclass(kind, self._kinds)
        if is_expected:
            swallowed(error)
        return is_expected
