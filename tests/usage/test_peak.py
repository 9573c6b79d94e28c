"""What a peak means, when it is exact, and the batch that follows from it, without a kernel."""

import pytest

from accel_widget.frameworks.contract import Counters, Pool, Turnover
from accel_widget.usage.counters import PoolChange, Repeats
from accel_widget.usage.summary import times_it_fits

from rig import GIB

NOTHING = Turnover(0, 0, 0, 0, 0)


def pool(tensors, peak, added, held=60, added_held=60, allocations=1000, emptyings=0):
    """In GiB."""
    counters = Counters(peak * GIB, held * GIB, added * GIB, added_held * GIB, emptyings=emptyings)
    counters = counters._replace(large_count=allocations if added else 0, added_large=added * GIB)
    return Pool("torch", tensors * GIB, (held - tensors) * GIB, counters=counters)


def change(*pools):
    found = PoolChange(pools[0])
    for live in pools[1:-1]:
        found.add_live(live)
    found.add_checkpoint(pools[-1])
    return found


START = pool(10, 10, 0)
EMPTY_CACHE = pool(10, 10, 0, held=10, added_held=0)


@pytest.mark.parametrize(
    ("pools", "low", "is_exact"),
    [
        ((START, pool(10, 30, 500)), 30, True),
        ((START, pool(15, 15, 5)), 15, True),
        ((EMPTY_CACHE, pool(10, 30, 500, held=10, added_held=200, emptyings=10)), 30, True),
        ((START, pool(20, 20, 100), pool(10, 30, 500, allocations=2000)), 30, True),
        ((pool(10, 30, 500), pool(30, 30, 700), pool(10, 30, 1000)), 30, True),
        ((pool(10, 30, 500), pool(25, 30, 700), pool(10, 30, 1000)), 25, False),
        ((START, pool(11, 11, 500)), 11, False),
        ((START, pool(10, 12, 52, allocations=2)), 26, False),
        ((EMPTY_CACHE, pool(10, 12, 500, held=12, added_held=52, emptyings=1)), 12, False),
        ((START, pool(10, 40, 500), pool(10, 10, 500)), 40, False),
    ],
    ids=[
        "a step",
        "a model's loading",
        "the cache emptied after each step",
        "a sample in the middle of the first step",
        "run again, with a sample at the earlier peak",
        "run again, with a sample below the earlier peak",
        "a reset at the end",
        "a reset after one large tensor",
        "a reset after the pool has grown",
        "a reset after a sample",
    ],
)
def test_a_peak_that_a_reset_may_have_wiped_out_is_a_bound(pools, low, is_exact):
    tensors = change(*pools).tensors
    assert (tensors.low, tensors.is_exact) == (low * GIB, is_exact)


def test_a_cell_that_repeats_its_allocations_is_given_the_same_rise_as_a_bound():
    repeats, first = Repeats(), change(START, pool(10, 30, 500))
    again, other = (change(pool(10, 30, 500), pool(10, 30, total, allocations=2000)) for total in (1000, 900))
    for run in (first, again, other):
        repeats.tighten(1, "nvidia:0", run)
    assert (again.tensors.low, again.tensors.is_exact, other.tensors.low) == (30 * GIB, False, 10 * GIB)


@pytest.mark.parametrize(
    ("end", "turnover", "fits"),
    [
        (pool(10, 20, 100), {}, 5.1),
        (pool(10, 20, 100), {"released": 2}, 4.2),
        (pool(14, 24, 100), {"new_optimizer_state": 4}, 5.1),
        (pool(14, 20, 100), {"new_outputs": 4}, 3.6),
        (pool(14, 19, 13), {"new_outputs": 4}, None),
        (pool(20, 20, 10), {"new_outputs": 10}, None),
        (pool(15, 20, 30), {"new_weights": 5}, None),
    ],
    ids=[
        "a step",
        "old gradients",
        "the first steps",
        "outputs kept",
        "data converted",
        "data loaded",
        "a model loaded",
    ],
)
def test_the_batch_grows_only_the_working_memory(end, turnover, fits):
    turnover = NOTHING._replace(**{name: gib * GIB for name, gib in turnover.items()})
    assert times_it_fits(change(START, end), turnover, 50 * GIB) == fits
