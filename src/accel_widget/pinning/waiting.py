"""Tries `pin auto` until it fits, and shows how the wait is going."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from accel_widget import log
from accel_widget.model import PinError
from accel_widget.pinning.amounts import AutoRequest
from accel_widget.pinning.auto import NotEnoughFree
from accel_widget.pinning.reply import PinResult
from accel_widget.text.advice import Message
from accel_widget.text.reply import as_text


def until_it_fits(
    attempt: Callable[[], PinResult | NotEnoughFree],
    request: AutoRequest,
    interval: float,
    about_holders: Callable[[], Sequence[Message]] = tuple,
) -> PinResult:
    """Nothing is changed or locked between attempts, so Interrupt leaves everything as it was."""
    began, width = time.monotonic(), 0
    try:
        result = attempt()
        while isinstance(result, NotEnoughFree):
            waited = time.monotonic() - began
            if waited >= request.wait:
                raise PinError(*result.messages, *about_holders(), _advice(request))
            line = (
                f"Waiting for {request}: {result.fitting} so far, {_clock(waited)} of {_clock(request.wait)}"
            )
            # Only the first line, since who holds what changes all the time.
            shown = f"\r{line:{width}}" if width else as_text([*result.messages, *about_holders(), line])
            print(shown, end="", flush=True)
            width = max(width, len(line))
            time.sleep(min(interval, request.wait - waited))
            try:
                result = attempt()
            except PinError as error:  # What could fit at first still can: a driver's fault may pass.
                log.swallowed()
                result = NotEnoughFree(0, error.messages)
        return result
    finally:
        if width:
            print()


def _advice(request: AutoRequest) -> str:
    if request.wait:
        return f"Gave up after {_clock(request.wait)}."
    share = "" if request.room else ", or --min-free 20GB to share a device that has room"
    return f"Add --wait 10m to wait{share}."


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"
