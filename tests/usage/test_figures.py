"""What counters and samples prove, and the bounds of the record, without a kernel."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_widget.frameworks.contract import Counters, Pool
from accel_widget.model import Device, Holder, Memory
from accel_widget.probe.samples import Backlog, Sample, samples_of
from accel_widget.session.settings import Settings
from accel_widget.usage.counters import Checkpoint, Counter, peak_between
from accel_widget.usage.figures import DeviceUsage, Usage
from accel_widget.usage.record import Point, Timeline, UsageRecord, thinned
from accel_widget.usage.recorder import Recorder
from accel_widget.vendors.readings import DeviceReading, DriverReport

from rig import GIB

GPU = "nvidia:0"
KERNEL, CHILD, STRANGER = 10, 11, 12


def sample(at, own=1, **fields):
    own = own and int(own * GIB)
    memory = 80 * GIB, own or 0, 80 * GIB - (own or 0), own, 0
    return Sample(GPU, at, at, *memory, True, False)._replace(**fields)


def measured(samples, start=None, end=None, next_cell=None):
    """A cell from 100 to 110."""
    recorder = Recorder(Settings())
    window = recorder.begin_cell(Checkpoint(100, {GPU: start} if start else {}), 1, "", 0, exact=False)
    recorder.end(window, Checkpoint(110, {GPU: end} if end else {}))
    if next_cell:
        recorder.begin_cell(Checkpoint(next_cell, {}), 2, "", 0, exact=False)
    recorder.take(samples, 111)
    return window.result.devices[0]


def steady(own=1, **rates):
    """`energy` is in joules a second."""
    joules = rates.pop("energy", None)
    return [
        sample(99.5 + n, own, energy=None if joules is None else 5 + joules * n, **rates) for n in range(12)
    ]


def torch_pool(tensors, peak, **fields):
    return Pool("torch", tensors * GIB, 0, counters=Counters(peak * GIB, peak * GIB))._replace(**fields)


@given(st.integers(0, 9), st.integers(0, 9), st.lists(st.integers(0, 20)), st.booleans())
def test_the_true_peak_lies_within_the_bounds(start, above, levels, counts_added):
    path, old_peak = [start, *levels], start + above
    added = sum(max(later - earlier, 0) for earlier, later in zip(path, levels, strict=False))
    before = Counter(start, old_peak, 50 if counts_added else None)
    bounds = peak_between(before, Counter(path[-1], max(old_peak, *path), 50 + added))
    assert bounds.low <= max(path) <= bounds.high
    assert bounds.is_exact or max(path) <= old_peak


def test_a_counter_that_someone_reset_gives_only_a_lower_bound():
    bounds = peak_between(Counter(2, 30, None), Counter(3, 9, None))
    assert (bounds.low, bounds.is_exact) == (9, False)


def test_a_sample_above_the_counter_wins_and_is_no_longer_exact():
    samples = steady(2)
    samples[5] = sample(samples[5].ended, 50, needed=50 * GIB)
    usage = measured(samples, torch_pool(1, 1), torch_pool(1, 9))
    assert (usage.peak, usage.peak_exact) == (50 * GIB, False)


def test_another_librarys_memory_is_not_added_to_the_frameworks_peak():
    usage = measured([*steady(2)[:8], *steady(22)[8:]], torch_pool(1, 1), torch_pool(1, 30))
    assert (usage.peak, usage.peak_exact, usage.kept) == (31 * GIB, False, 20 * GIB)


def test_in_a_pool_that_was_taken_whole_the_tensors_and_the_runtime_count():
    start, end = (
        Pool("JAX", used * GIB, (60 - used) * GIB, True, Counters(peak * GIB))
        for used, peak in ((2, 2), (5, 12))
    )
    usage = measured(steady(61), start, end)
    assert (usage.peak, usage.peak_exact, usage.kept, usage.spare) == (13 * GIB, True, 3 * GIB, 48 * GIB)
    assert usage.peak_held == 61 * GIB


def test_a_change_that_could_belong_to_the_next_cell_is_unknown_and_no_part_of_the_peak():
    samples = [*steady(4)[:-1], sample(110.5, 70)]
    usage = measured(samples, next_cell=110.001)
    assert (usage.peak, usage.kept) == (4 * GIB, None)
    usage = measured(samples, next_cell=115)
    assert (usage.peak, usage.kept) == (70 * GIB, 66 * GIB)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({"power": 100, "energy": 130}, (1300, False)),
        ({"power": 100, "energy": 0}, (1000, True)),
        ({"power": 100, "energy": 900}, (1000, True)),
        ({"power": 100}, (1000, True)),
        ({"energy": 130}, (1300, False)),
        ({"energy": 0}, (None, False)),
        ({}, (None, False)),
    ],
)
def test_energy_comes_from_a_believable_counter_or_else_from_power(rates, expected):
    usage = measured(steady(**rates))
    assert (usage.energy, usage.energy_is_estimate) == expected


def test_a_device_that_was_silent_for_most_of_a_cell_has_no_mean():
    samples = steady(utilization=90, power=100)
    usage = measured([*samples[:3], *samples[-2:]])
    assert (usage.utilization, usage.energy) == (None, None)


@pytest.mark.parametrize(
    ("holders", "expected"),
    [
        ({KERNEL: 4, CHILD: 6}, (10 * GIB, 6 * GIB, True, False)),
        ({KERNEL: 4, STRANGER: 6}, (4 * GIB, 0, True, True)),
        ({KERNEL: None}, (10 * GIB, 0, True, False)),
        ({KERNEL: None, STRANGER: None}, (None, 0, True, True)),
        ({KERNEL: 10, STRANGER: 10}, (None, 0, True, True)),
        ({STRANGER: 10}, (0, 0, False, True)),
        ({}, (None, 0, None, True)),
    ],
)
def test_only_this_notebooks_memory_is_its_own(holders, expected):
    listed = tuple(
        Holder(pid, "python", own=pid != STRANGER, memory=n and n * GIB) for pid, n in holders.items()
    )
    device = Device(GPU, "nvidia", 0, state="busy", memory=Memory(80 * GIB, 10 * GIB), holders=listed)
    [found] = samples_of(DriverReport("nvidia", (DeviceReading(device),)), 0, 0, KERNEL)
    assert (found.own, found.children, found.is_ours, found.has_others) == expected


def test_a_probes_backlog_is_bounded_and_keeps_the_peak_the_mean_and_the_end():
    backlog = Backlog()
    backlog.add(sample(n, 70 if n == 123 else 2, utilization=100 * (n % 2), power=100) for n in range(3000))
    kept = backlog.take()
    assert (len(kept), max(s.own for s in kept), kept[-1].began, backlog.take()) == (512, 70 * GIB, 2999, [])
    stretched = [s._replace(began=100 + s.began / 300, ended=100 + s.ended / 300) for s in kept]
    assert measured(stretched).utilization == pytest.approx(50, abs=0.5)


def test_thinning_keeps_every_peak_that_stands_apart_and_the_newest_samples_whole():
    timeline, peaks = Timeline(), {1234: 70, 9000: 50, 17_001: 60}
    for n in range(20_000):
        timeline.add(Point(n, n + 1, n, 1, peaks.get(n, 1), 100 * (n % 2), None, 30), 200)
    points = timeline.points()
    assert len(points) < 200
    assert {point.cell: point.own for point in points if point.own > 1} == peaks
    assert (points[0].start, [point.time for point in points[-100:]]) == (0, list(range(19_901, 20_001)))
    assert points[5].utilization == pytest.approx(50, abs=1)


def test_a_nights_pause_stays_a_gap_and_costs_no_detail():
    times = [*range(300), *range(86_400, 86_700)]
    points = thinned([Point(time, time + 1, None, 1, 1, 0, 0, 0) for time in times], 400)
    assert 200 < len(points) <= 400
    assert max(point.time - point.start for point in points) <= 2


def test_of_very_many_cells_the_highest_and_those_that_mattered_stay():
    record = UsageRecord()
    for n in range(20_000):
        row = DeviceUsage(GPU, peak=70 * GIB if n == 7 else GIB)
        record.add_cell(Usage(n, 5 if n % 100 == 0 else 0.01, (row,), n))
    counts = {cell.cell for cell in record.cells}
    assert len(counts) <= 5000
    assert {7, 19_999, *range(0, 20_000, 100)} <= counts


def run(*cells, samples):
    """Each cell is its start, its end, and the GiB in torch's pool at each. Returns a row for each."""
    recorder, windows = Recorder(Settings()), []
    for start, end, *sizes in cells:
        first, last = ({GPU: torch_pool(size, 50)} if size else {} for size in sizes)
        windows.append(recorder.begin_cell(Checkpoint(start, first), 1, "", 0, exact=False))
        recorder.end(windows[-1], Checkpoint(end, last))
    recorder.take(samples, 10**6)
    return [window.result.devices[0] for window in windows]


def test_samples_that_agree_prove_nothing_if_the_pool_moved_between_them():
    cells = (100, 103, 50, 50), (103.001, 103.002, 50, 10), (103.003, 103.004, 10, 10), (103.005, 106, 10, 50)
    _, emptied, trivial, again = run(*cells, samples=steady(50.5))
    assert [row.kept / GIB for row in (emptied, trivial, again)] == [-40, 0, 40]
    assert trivial.peak == 10 * GIB


@pytest.mark.parametrize(("pools", "kept"), [((30, 1), 0), ((None, None), None)])
def test_a_sample_from_before_the_pause_is_not_the_start_of_the_next_cell(pools, kept):
    was, now = pools
    samples = [sample(1.5, 30), sample(500.5, 1), sample(501.5, 1)]
    row = run((0, 1, was, was), (500, 501, now, now), samples=samples)[1]
    assert (row.peak, row.kept) == (GIB, kept)


def test_load_and_energy_never_come_from_a_sample_of_other_code():
    busy = {"utilization": 100, "power": 600}
    samples = [
        sample(99, energy=0, **busy),
        sample(100.2, energy=700, **busy),
        sample(103, energy=2000, **busy),
    ]
    [row] = run((100.3, 102.4, None, None), samples=samples)
    assert (row.utilization, row.energy) == (None, None)


def test_a_child_beside_a_pool_that_was_taken_whole_counts():
    samples = steady(61)
    samples[5] = sample(samples[5].ended, 76, children=15 * GIB)
    start, end = (Pool("JAX", GIB, 59 * GIB, True, Counters(peak * GIB)) for peak in (2, 12))
    usage = measured(samples, start, end)
    assert (usage.peak, usage.peak_exact, usage.peak_tensors) == (16 * GIB, False, 12 * GIB)


def test_in_a_container_the_peak_is_drawn_where_the_device_was_fullest():
    samples = [s._replace(own=None, used=(40 if n == 4 else 2) * GIB) for n, s in enumerate(steady())]
    record = UsageRecord()
    record.add_cell(Usage(1000, 10, (measured(samples, torch_pool(1, 1), torch_pool(1, 39)),)))
    assert record.highlights[GPU][:3] == (39 * GIB, False, 1003.5)


@pytest.mark.parametrize("cache", [0, GIB], ids=["torch-xla", "MPS"])
def test_a_framework_that_counts_only_its_tensors_still_gives_the_peak(cache):
    start, end = (Pool("torch", GIB, cache, counters=Counters(peak * GIB)) for peak in (1, 12))
    usage = measured(steady(1 + cache / GIB), start, end)
    assert (usage.peak, usage.peak_exact, usage.peak_tensors) == (12 * GIB, True, 12 * GIB)


def test_a_device_of_ours_that_has_fallen_silent_is_unknown():
    assert measured([sample(99)]) == DeviceUsage(GPU, 80 * GIB)
