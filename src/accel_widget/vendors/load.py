"""What a device's load says of its state, where its memory says nothing."""

from __future__ import annotations

# An idle desktop stays below this, and a job seldom does.
_WORKING = 25


def is_working(utilization: int | None) -> bool:
    return utilization is not None and utilization >= _WORKING
