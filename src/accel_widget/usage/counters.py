"""What the frameworks' counters prove about a stretch of code, without a reset.

A counter gives a lower and an upper bound, and the peak is exact where they meet. A counter that rose has
the peak. One that stayed bounds it from above, and one that fell was reset, and bounds it from below. The
peak is also at most the start plus all bytes added, and at least the mean large tensor that was allocated.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from accel_widget.frameworks.contract import Counters, Pool
from accel_widget.wording import MIB

_UNUSED = Pool("", 0, 0, counters=Counters._make([0] * len(Counters._fields)))
_MOST_CELLS_REMEMBERED = 500
# A peak that is higher by no more than this is the same peak.
_ROUNDING = 16 * MIB
# Without a reset, a pool grows by less than so many times the tensors' rise, and this much more.
_MOST_OVERSHOOT, _SMALL_SEGMENTS = 3, 256 * MIB


class Checkpoint(NamedTuple):
    """What this process knows of itself at one moment, without a probe."""

    time: float  # On the monotonic clock.
    # By device id. The host's has the resident size.
    pools: Mapping[str, Pool]
    # Vendors on whose devices no framework holds anything but those pools, by our name and by torch's.
    covered: Collection[str] = ()
    # Vendors whose runtime has not started.
    unstarted: Collection[str] = ()
    # CPU seconds of the children that have ended.
    children_time: float = 0.0

    def pool(self, device: str) -> Pool | None:
        return self.pools.get(device, _UNUSED if device.partition(":")[0] in self.covered else None)

    def with_ids(self, ids: Mapping[str, str]) -> Checkpoint:
        """`ids` replace torch's names, which pools go by until the driver has listed the devices."""
        if ids.keys().isdisjoint(self.pools):
            return self
        return self._replace(pools={ids.get(name, name): pool for name, pool in self.pools.items()})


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
            return Bounds(max(low, after.peak), math.inf)
    if before.added is not None and after.added is not None and after.added >= before.added:
        most = before.current + after.added - before.added
        high = min(high, most) if most >= low else high  # Less shows that this count was reset.
    return Bounds(low, high)


def _tensors_between(before: Pool | None, after: Pool) -> Bounds:
    """As `peak_between`, tightened by the other counters."""
    bounds = peak_between(before and _tensors(before), _tensors(after))
    if before is None:
        return bounds
    low = bounds.low
    if count := _rise(before, after, "large_count"):
        # Some tensor was at least as large as the mean.
        low = max(low, _rise(before, after, "added_large") // count)
    if after.counters.peak_tensors is None and not after.up_front:
        low = max(low, after.held - before.held)  # A pool grows for a tensor that does not fit into it.
    return Bounds(low, bounds.high if low <= bounds.high else math.inf)


def _may_have_been_reset(before: Pool, after: Pool, peak: int) -> bool:
    """Whether the user's code may have wiped out a higher peak. No framework counts its resets."""
    freed = before.tensors + _rise(before, after, "added_tensors") - after.tensors
    most_held = before.held + _rise(before, after, "added_held")
    # A reset at the very end leaves the peak at the present level, whatever came and went before.
    if after.counters.peak_tensors == after.tensors and min(freed, most_held - after.tensors) > _ROUNDING:
        return True
    growth = _rise(before, after, "added_held") / (_rise(before, after, "emptyings") + 1)
    return growth > _MOST_OVERSHOOT * (peak - before.tensors) + _SMALL_SEGMENTS


class PoolChange:
    """One device's pool, from the first checkpoint of a stretch to its last."""

    def __init__(self, first: Pool | None) -> None:
        self.first = self.last = self._at_checkpoint = first
        self.tensors = self.held = Bounds()

    def add_live(self, pool: Pool | None) -> None:
        """A reading from the middle of the user's code."""
        before, self.last = self.last, pool
        if pool is None:
            self._forget_upper_bounds()
            return
        tensors = _tensors_between(before, pool)
        held = peak_between(before and _held(before), _held(pool))
        if pool.up_front:
            held = Bounds(pool.held, pool.held)
        elif pool.counters.peak_held is None:
            has_cache = pool.cache or (before and before.cache) or not pool.is_sized
            # With no cache, as on a TPU, the tensors are all that is held.
            held = Bounds(held.low, math.inf) if has_cache else tensors
        held = Bounds(max(held.low, tensors.low), held.high if tensors.low <= held.high else math.inf)
        self.tensors, self.held = self.tensors.joined(tensors), self.held.joined(held)

    def add_checkpoint(self, pool: Pool | None) -> None:
        """Only here are a reset's signs looked for, since a step that is half done has them too."""
        self.add_live(pool)
        before, self._at_checkpoint = self._at_checkpoint, pool
        if before and pool and self.tensors.is_exact and _may_have_been_reset(before, pool, self.tensors.low):
            self._forget_upper_bounds()

    def add_reset(self, pool: Pool | None) -> None:
        """The counters after a reset of ours, which has followed on a checkpoint."""
        self.last = self._at_checkpoint = pool

    def _forget_upper_bounds(self) -> None:
        self.tensors, self.held = Bounds(self.tensors.low, math.inf), Bounds(self.held.low, math.inf)

    @property
    def tensors_added(self) -> int | None:
        """How many more bytes are in tensors at the end than at the start."""
        return self.last.tensors - self.first.tensors if self.first and self.last else None

    def rise(self, counter: str) -> int:
        """Of one of the `Counters`. 0 where it is unknown, or was reset."""
        return _rise(self.first, self.last, counter) if self.first and self.last else 0


class Repeats:
    """Remembers how far each cell rose, for when it is run again below the peak that it has left."""

    def __init__(self) -> None:
        self._rises: dict[tuple[object, ...], int] = {}

    def tighten(self, cell: int, device: str, change: PoolChange) -> None:
        """A cell that makes just the same allocations again is taken to rise just as far."""
        if not (change.first and (added := change.rise("added_tensors"))):
            return
        key = cell, device, added, change.rise("large_count"), change.tensors_added
        again = change.first.tensors + self._rises.pop(key, 0)
        if change.tensors.low < again <= change.tensors.high:
            # That is no count, so it must not pass for an exact one.
            change.tensors = Bounds(again, max(change.tensors.high, again + 1))
        self._rises[key] = change.tensors.low - change.first.tensors
        if len(self._rises) > _MOST_CELLS_REMEMBERED:
            del self._rises[next(iter(self._rises))]


def _rise(before: Pool, after: Pool, counter: str) -> int:
    first = getattr(before.counters, counter)
    last = getattr(after.counters, counter)
    return 0 if first is None or last is None else max(int(last - first), 0)


def _tensors(pool: Pool) -> Counter:
    return Counter(pool.tensors, pool.counters.peak_tensors, pool.counters.added_tensors)


def _held(pool: Pool) -> Counter:
    return Counter(pool.held, pool.counters.peak_held, pool.counters.added_held)


def has_higher_peak(pool: Pool) -> bool:
    """Whether a reset would change anything."""
    return (pool.counters.peak_tensors or 0) > pool.tensors or (pool.counters.peak_held or 0) > pool.held
