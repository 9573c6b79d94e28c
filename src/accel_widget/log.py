"""Tells the standard `accel_widget` logger, at debug level, of what would otherwise leave no trace."""

from __future__ import annotations

import sys
from types import TracebackType

NAME = "accel_widget"
_DEBUG = 10


def is_enabled() -> bool:
    # Whoever has not imported logging has not turned it on, and the probe starts faster without it.
    logging = sys.modules.get("logging")
    return logging is not None and bool(logging.getLogger(NAME).isEnabledFor(_DEBUG))


def debug(message: str) -> None:
    if is_enabled():
        sys.modules["logging"].getLogger(NAME).debug("%s", message, stacklevel=2)


def swallowed(error: BaseException | None = None) -> None:
    """Call it in every `except` block that does not raise."""
    if is_enabled():
        import traceback

        # As text, since a record that kept the exception would keep its frames, and the user's tensors.
        lines = traceback.format_exception(error or sys.exc_info()[1])
        debug(f"Carried on after this error:\n{''.join(lines).rstrip()}")


class suppress:
    """contextlib.suppress that logs."""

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
