"""What the samples of one device add up to, over one stretch of code."""

from __future__ import annotations

from accel_widget.probe.samples import Sample

# A mean needs readings for this much of the time.
_ENOUGH = 0.5
# Energy is an estimate unless the driver's counter covers this much.
_NEARLY_ALL = 0.9


class Tally:
    def __init__(self, before: Sample | None) -> None:
        # The samples on either side of its start, and of its end.
        self.before = before
        self.first: Sample | None = None
        self.last = before
        self.after: Sample | None = None
        # Of the samples within it.
        self.own = self.used = self.children = 0
        self.room: int | None = None  # The least that others left to this notebook.
        self.loads = 0
        self.is_ours: bool | None = False
        self.has_others = False
        self.throttled = 0.0
        self._load = _Sum()
        self._power = _Sum()
        self._counter = _Sum()
        self._power_beside_counter = 0.0

    def add_inside(self, sample: Sample) -> None:
        self.own, self.used = max(self.own, sample.own or 0), max(self.used, sample.used or 0)
        self.children = max(self.children, sample.children)
        self.loads += sample.utilization is not None
        self.add_holders(sample)

    def add_holders(self, sample: Sample) -> None:
        if sample.is_ours is not False and not self.is_ours:
            self.is_ours = sample.is_ours
        self.has_others = self.has_others or sample.has_others
        if sample.free is not None and sample.own is not None:
            room = sample.free + sample.own
            self.room = room if self.room is None else min(self.room, room)

    def add_step(self, earlier: Sample, sample: Sample, seconds: float) -> None:
        """`seconds` of the time between two samples lie within the stretch."""
        self._load.add(sample.utilization, seconds)
        self._power.add(sample.power, seconds)
        step = sample.ended - earlier.ended
        # A counter falls when its driver is loaded again.
        if earlier.energy is not None and sample.energy is not None and sample.energy >= earlier.energy:
            self._counter.add((sample.energy - earlier.energy) / step, seconds)
            self._power_beside_counter += (sample.power or 0) * seconds
        if earlier.throttled is not None and sample.throttled is not None:
            self.throttled += max(sample.throttled - earlier.throttled, 0) / step * seconds

    def utilization(self, seconds: float) -> float | None:
        return self._load.total / self._load.seconds if self._load.seconds >= _ENOUGH * seconds else None

    def energy(self, seconds: float) -> tuple[float | None, bool]:
        """Joules, and whether they are an estimate."""
        counter, power, beside = self._counter, self._power, self._power_beside_counter
        # Counters have been seen frozen, and far off.
        is_believable = beside / 2 <= counter.total <= beside * 2 if beside else counter.total > 0
        if is_believable and counter.seconds >= _NEARLY_ALL * seconds:
            return counter.total * seconds / counter.seconds, False
        if power.seconds >= _ENOUGH * seconds:
            total = power.total + (counter.total - beside if is_believable and beside else 0)
            return total * seconds / power.seconds, True
        return None, False


class _Sum:
    """Of a rate over time, as far as it is known."""

    total = seconds = 0.0

    def add(self, rate: float | None, seconds: float) -> None:
        if rate is not None:
            self.total += rate * seconds
            self.seconds += seconds
