"""A window's figures for one device, from the driver's samples and the framework's counters together."""

from __future__ import annotations

from accel_widget.frameworks.contract import Pool
from accel_widget.probe.samples import Sample
from accel_widget.usage.counters import PoolChange
from accel_widget.usage.figures import HOST, NOTICEABLE, SHORTEST_FOR_LOAD, DeviceUsage
from accel_widget.usage.levels import Level, Levels
from accel_widget.usage.tally import Tally
from accel_widget.usage.window import Window
from accel_widget.wording import GIB

# A runtime takes up to this as it starts and loads its libraries. More is some other library's memory,
# which may not have been there at the framework's peak.
_RUNTIME_GROWTH = GIB


def summarise(window: Window, device: str, levels: Levels) -> DeviceUsage:
    tally, change = window.tallies.get(device) or Tally(None), window.pools.get(device)
    start, end = levels.at_start(window, device, tally), levels.at_end(window, tally)
    at_rest = tally.after if tally.after and tally.after.ended <= window.quiet_until else None
    if at_rest:
        tally.add_holders(at_rest)
    sampled = max([tally.own, *(level.own for level in (start, end) if level)])
    usage = DeviceUsage(
        device,
        total=next((s.total for s in (tally.after, tally.last) if s), None),
        peak=sampled if sampled or (tally.is_ours is False and (start or end)) else None,
        peak_used=max(tally.used, (at_rest and at_rest.used) or 0) or None,
        peak_after=tally.highest and tally.highest.ended - window.start.time,
        final=end and end.own,
        kept=end.own - start.own if start and end else None,
    )
    if change and change.last:
        usage = _with_counters(usage, window, tally, change, change.last, start, end)
    if change and change.last and change.last.up_front:
        usage = _within_pool(usage, tally, change, change.last, start, end)
    else:
        usage = usage._replace(spare=_spare(usage, tally, at_rest))
    if window.seconds < SHORTEST_FOR_LOAD:
        return usage
    load, (energy, is_estimate) = tally.utilization(window.seconds), tally.energy(window.seconds)
    whole_device = tally.has_others and (load is not None or energy is not None)
    return usage._replace(
        utilization=load, energy=energy, energy_is_estimate=is_estimate, whole_device=whole_device
    )


def _with_counters(
    usage: DeviceUsage,
    window: Window,
    tally: Tally,
    change: PoolChange,
    pool: Pool,
    start: Level | None,
    end: Level | None,
) -> DeviceUsage:
    has_children = tally.has_children
    kept = _kept(pool.held - change.first.held if change.first else None, tally, start, end)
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
        if start and end and at_start is not None and at_end is not None:
            kept = usage.kept if is_steady or (start.is_at_rest and end.is_at_rest) else kept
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


def _kept(in_pool: int | None, tally: Tally, start: Level | None, end: Level | None) -> int | None:
    """With what the children have kept."""
    if in_pool is None or not tally.has_children:
        return in_pool
    if start and end:
        return in_pool + end.children - start.children
    before, after = tally.before, tally.after
    return in_pool if before and after and abs(after.children - before.children) < NOTICEABLE else None


def _within_pool(
    usage: DeviceUsage, tally: Tally, change: PoolChange, pool: Pool, start: Level | None, end: Level | None
) -> DeviceUsage:
    """A pool that is taken whole at the start says nothing of the need, so the tensors in it count."""
    at_rest = [(level.children, at) for level, at in ((start, change.first), (end, pool)) if level and at]
    # Nothing says how many tensors there were at the children's peak.
    peak = max(change.tensors.low, tally.children, *(children + at.tensors for children, at in at_rest))
    return usage._replace(
        peak=peak,
        peak_exact=change.tensors.is_exact and not tally.has_children,
        peak_tensors_exact=change.tensors.is_exact,
        spare=max(pool.held - change.tensors.low, 0),
        final=pool.tensors + (end.children if end else 0),
        kept=_kept(usage.kept_tensors, tally, start, end),
    )


def _spare(usage: DeviceUsage, tally: Tally, at_rest: Sample | None) -> int | None:
    if usage.peak is not None and tally.room is not None:
        return max(tally.room - usage.peak, 0)
    if usage.peak is not None and usage.final is not None and at_rest and at_rest.free is not None:
        return max(at_rest.free - (usage.peak - usage.final), 0)
    return None
