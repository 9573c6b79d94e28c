"""A window's figures for one device, from the driver's samples and the framework's counters together."""

from __future__ import annotations

from typing import NamedTuple

from accel_widget.frameworks.contract import Pool
from accel_widget.probe.samples import Sample
from accel_widget.usage.counters import PoolChange
from accel_widget.usage.figures import HOST, NOTICEABLE, SHORTEST_FOR_LOAD, DeviceUsage
from accel_widget.usage.tally import Tally
from accel_widget.usage.window import Window
from accel_widget.wording import GIB

# A runtime takes up to this as it starts and loads its libraries. More is some other library's memory,
# which may not have been there at the framework's peak.
_RUNTIME_GROWTH = GIB
# A child can come or go while the kernel is paused.
_RECENT = 10.0


class _Level(NamedTuple):
    """What the driver counted at the start or the end."""

    own: int
    children: int

    def beside(self, pool: Pool | None) -> int | None:
        """What the kernel holds outside the framework's pool."""
        rest = -1 if pool is None else self.own - self.children - pool.held
        return rest if rest >= 0 else None


def summarise(window: Window, device: str) -> DeviceUsage:
    tally, change = window.tallies.get(device) or Tally(None), window.pools.get(device)
    start, end = _start_level(window, device, tally), _end_level(window, tally)
    at_rest = tally.after if tally.after and tally.after.ended <= window.quiet_until else None
    if at_rest:
        tally.add_holders(at_rest)
    levels = [level for level in (start, end) if level]
    sampled = max([tally.own, *(level.own for level in levels)])
    usage = DeviceUsage(
        device,
        total=next((s.total for s in (tally.after, tally.last) if s), None),
        peak=sampled if sampled or (tally.is_ours is False and levels) else None,
        peak_used=max(tally.used, (at_rest and at_rest.used) or 0) or None,
        final=end and end.own,
        kept=end.own - start.own if start and end else None,
    )
    if change and change.last:
        usage = _with_counters(usage, window, tally, change, change.last, start, end)
    if change and change.last and change.last.up_front:
        usage = _within_pool(usage, change, change.last)
    else:
        usage = usage._replace(spare=_spare(usage, tally, at_rest))
    if window.seconds < SHORTEST_FOR_LOAD:
        return usage
    load, (energy, is_estimate) = tally.utilization(window.seconds), tally.energy(window.seconds)
    whole_device = tally.has_others and (load is not None or energy is not None)
    return usage._replace(
        utilization=load, energy=energy, energy_is_estimate=is_estimate, whole_device=whole_device
    )


def _start_level(window: Window, device: str, tally: Tally) -> _Level | None:
    before, first = tally.before, tally.first
    if before and before.began >= window.quiet_since:
        is_outdated = before.children and window.start.time - before.ended > _RECENT
        if not is_outdated:
            return _level(before)
    if level := _agreed(before, first):
        return level
    # A runtime that has not started holds nothing, though a child may.
    around = [sample for sample in (before, first) if sample]
    is_childless = bool(around) and all(sample.own is not None and not sample.children for sample in around)
    is_unstarted = device.partition(":")[0] in window.start.unstarted and not (before and before.own)
    return _Level(0, 0) if is_unstarted and is_childless else None


def _end_level(window: Window, tally: Tally) -> _Level | None:
    if tally.after and tally.after.ended <= window.quiet_until:
        return _level(tally.after)
    return _agreed(tally.last, tally.after)


def _agreed(one: Sample | None, other: Sample | None) -> _Level | None:
    """Under Run All no sample falls between two cells. A change could then belong to either."""
    return _level(one) if one and other and one.own == other.own else None


def _level(sample: Sample) -> _Level | None:
    return None if sample.own is None else _Level(sample.own, sample.children)


def _with_counters(
    usage: DeviceUsage,
    window: Window,
    tally: Tally,
    change: PoolChange,
    pool: Pool,
    start: _Level | None,
    end: _Level | None,
) -> DeviceUsage:
    around = [sample.children for sample in (tally.before, tally.after) if sample]
    has_children = bool(tally.children or any(around))
    kept = pool.held - change.first.held if change.first else None
    if kept is not None and has_children:
        kept = kept + end.children - start.children if start and end else None
    if usage.device == HOST:
        peak = change.held.low
        # A child may have come and gone between two samples.
        is_whole = not has_children and window.start.children_time == window.latest.children_time
        final = pool.held + (end.children if end else 0)
    else:
        at_start, at_end = start and start.beside(change.first), end and end.beside(pool)
        is_steady = at_end is not None and abs(at_end - (at_start or 0)) <= _RUNTIME_GROWTH
        least = at_start if at_end is None else min(at_start or 0, at_end)
        peak = change.held.low + ((at_end if is_steady else least) or 0)
        is_whole = is_steady and not has_children
        final = end.own if end and at_end is not None else pool.held + (at_start or 0)
        kept = usage.kept if at_start is not None and at_end is not None else kept
        usage = usage._replace(
            peak_tensors=change.tensors.low,
            peak_tensors_exact=change.tensors.is_exact,
            kept_tensors=None if change.first is None else pool.tensors - change.first.tensors,
        )
    # A sample above the counter shows a reset within the cell, or memory of another library.
    is_highest = (usage.peak or 0) <= peak + NOTICEABLE
    return usage._replace(
        peak=max(peak, usage.peak or 0),
        peak_exact=change.held.is_exact and change.tensors.is_exact and is_whole and is_highest,
        peak_tensors_exact=usage.peak_tensors_exact and (is_highest or not is_whole),
        final=final,
        kept=kept,
    )


def _within_pool(usage: DeviceUsage, change: PoolChange, pool: Pool) -> DeviceUsage:
    """A pool that is taken whole at the start says nothing of the need, so the tensors in it count."""
    return usage._replace(
        peak=change.tensors.low,
        peak_exact=change.tensors.is_exact,
        peak_tensors_exact=change.tensors.is_exact,
        spare=max(pool.held - change.tensors.low, 0),
        final=pool.tensors,
        kept=usage.kept_tensors,
    )


def _spare(usage: DeviceUsage, tally: Tally, at_rest: Sample | None) -> int | None:
    if usage.peak is not None and tally.room is not None:
        return max(tally.room - usage.peak, 0)
    if usage.peak is not None and usage.final is not None and at_rest and at_rest.free is not None:
        return max(at_rest.free - (usage.peak - usage.final), 0)
    return None
