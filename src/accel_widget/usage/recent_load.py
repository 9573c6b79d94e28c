"""The recent load of each card."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from accel_widget.system.host import cpu_seconds

LENGTH = 60


class RecentLoad:
    def __init__(self) -> None:
        self._loads: dict[str, deque[int | None]] = {}
        self._sampled_at = 0.0
        self._cpu_seconds: tuple[float, float] | None = None
        self._cpu_load: int | None = None

    def add(self, now: float, interval: float, loads: Mapping[str, int | None]) -> None:
        """Keep one sample for each interval. Time in which nothing was read stays a gap."""
        steps = round((now - self._sampled_at) / interval)
        if steps == 0:
            return
        self._sampled_at = now
        self._loads = {card: self._loads.get(card, deque(maxlen=LENGTH)) for card in loads}
        for card, samples in self._loads.items():
            samples.extend([None] * min(steps - 1, LENGTH) if samples and steps > 2 else [])
            samples.append(loads[card])

    def recent(self) -> dict[str, list[int | None]]:
        return {card: list(samples) for card, samples in self._loads.items() if set(samples) != {None}}

    def update_cpu_load(self) -> int | None:
        """The load since the last reading that is far enough back to give a steady figure."""
        now = total, idle = cpu_seconds()
        if self._cpu_seconds is None:
            self._cpu_seconds = now
        elif (elapsed := total - self._cpu_seconds[0]) >= 0.5:
            share = 1 - (idle - self._cpu_seconds[1]) / elapsed
            self._cpu_seconds, self._cpu_load = now, min(max(round(100 * share), 0), 100)
        return self._cpu_load

    def interrupt(self) -> None:
        """After a pause, the mean over the whole pause would pass for the present load."""
        self._cpu_seconds = self._cpu_load = None
