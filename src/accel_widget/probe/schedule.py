"""When the reader thread takes its next sample. Times are on the monotonic clock."""

from __future__ import annotations

import math

from accel_widget.probe.wire import COMMANDS_FIRST, next_beat

# Run All starts and ends cells far faster than anyone can read.
SHORTEST_GAP = 0.1
# A probe announces each device. Its lines may gather for this long, since waking for each costs more.
GATHERING = 0.02
_SHORT_CELL = 0.05


class Schedule:
    def __init__(self) -> None:
        self._ticked_at = self._not_before = -math.inf
        self._extra_at = math.inf  # When a sample is due ahead of the interval.

    def next_tick(self, interval: float) -> float:
        """Just after the probes' next pass, so that one waking finds it whole."""
        beat = next_beat(max(self._ticked_at, 0), interval) + min(GATHERING, interval / 5)
        return max(min(beat, max(self._extra_at, self._ticked_at + SHORTEST_GAP)), self._not_before)

    def ticked(self, now: float) -> None:
        self._ticked_at, self._extra_at = now, math.inf

    def start(self) -> None:
        self._ticked_at = -math.inf

    def leave_room_for_a_command(self, now: float) -> None:
        self._not_before = now + COMMANDS_FIRST

    def cell_ended(self, now: float, began: float) -> None:
        """A sample now tells what it has kept. Of a quick run of short cells, only the last gets one."""
        self._extra_at = min(self._extra_at, max(now, began + _SHORT_CELL))

    def cell_began(self, now: float) -> None:
        if self._extra_at > now:
            self._extra_at = math.inf
