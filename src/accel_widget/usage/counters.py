"""What the frameworks' counters prove about a stretch of code, without a reset."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from accel_widget.frameworks.contract import Counters, Pool

_UNUSED = Pool("", 0, 0, counters=Counters(0, 0, 0, 0, 0, 0, 0))


class Checkpoint(NamedTuple):
    """What this process knows of itself at one moment, without a probe."""

    time: float  # On the monotonic clock.
    # By device id. The host's has the resident size.
    pools: Mapping[str, Pool]
    # Vendors on whose devices no framework holds anything but those pools.
    covered: Collection[str] = ()
    # Vendors whose runtime has not started.
    unstarted: Collection[str] = ()
    # CPU seconds of the children that have ended.
    children_time: float = 0.0

    def pool(self, device: str) -> Pool | None:
        return self.pools.get(device, _UNUSED if device.partition(":")[0] in self.covered else None)


class Bounds(NamedTuple):
    """A peak lies between these."""

    low: int = 0
    high: float = 0

    @property
    def is_exact(self) -> bool:
        return self.low >= self.high

    def joined(self, other: Bounds) -> Bounds:
        return Bounds(max(self.low, other.low), max(self.high, other.high))


class Counter(NamedTuple):
    """One reading of the bytes in tensors, or of all that is held."""

    current: int
    peak: int | None
    added: int | None


def peak_between(before: Counter | None, after: Counter) -> Bounds:
    if before is None:
        return Bounds(after.current, math.inf)
    low, high = max(before.current, after.current), math.inf
    if before.peak is not None and after.peak is not None and after.peak >= after.current:
        if after.peak > before.peak:
            low = high = max(low, after.peak)
        elif after.peak == before.peak:  # As when a cell is run again.
            high = after.peak
        else:  # Someone has reset it.
            low = max(low, after.peak)
    if before.added is not None and after.added is not None and after.added >= before.added:
        most = before.current + after.added - before.added
        high = min(high, most) if most >= low else high  # Less shows that this count was reset.
    return Bounds(low, high)


class PoolChange:
    """One device's pool, from the first checkpoint of a stretch to its last."""

    def __init__(self, first: Pool | None) -> None:
        self.first = self.last = first
        self.tensors = self.held = Bounds()

    def move_on(self, pool: Pool | None) -> None:
        before, self.last = self.last, pool
        if pool is None:
            self.tensors, self.held = (b._replace(high=math.inf) for b in (self.tensors, self.held))
            return
        tensors = peak_between(before and _tensors(before), _tensors(pool))
        held = peak_between(before and _held(before), _held(pool))
        if pool.counters.peak_held is None:
            has_cache = pool.cache or (before and before.cache)
            # With no cache, as on a TPU, the tensors are all that is held.
            held = Bounds(max(held.low, tensors.low), math.inf) if has_cache else tensors
        self.tensors, self.held = self.tensors.joined(tensors), self.held.joined(held)

    def rise(self, counter: str) -> int:
        """Of one of the `Counters`. 0 where it is unknown, or was reset."""
        first, last = (pool and getattr(pool.counters, counter) for pool in (self.first, self.last))
        return 0 if first is None or last is None else max(int(last - first), 0)


def _tensors(pool: Pool) -> Counter:
    return Counter(pool.tensors, pool.counters.peak_tensors, pool.counters.added_tensors)


def _held(pool: Pool) -> Counter:
    return Counter(pool.held, pool.counters.peak_held, pool.counters.added_held)


def has_higher_peak(pool: Pool) -> bool:
    """Whether a reset would change anything."""
    return (pool.counters.peak_tensors or 0) > pool.tensors or (pool.counters.peak_held or 0) > pool.held
