import pytest

from accel_widget.probe.supervisor import Schedule


@pytest.fixture
def schedule():
    schedule = Schedule()
    schedule.ticked(100.02)
    return schedule


def test_it_wakes_just_after_each_beat_of_the_probe_however_late_the_last_tick_was(schedule):
    assert schedule.next_tick(1) == pytest.approx(101.02)
    schedule.ticked(107.6)
    assert schedule.next_tick(1) == pytest.approx(108.02)


def test_a_cell_gets_a_sample_at_its_end_even_if_the_next_has_begun(schedule):
    schedule.cell_ended(100.5, began=90)
    schedule.cell_began(100.501)
    assert schedule.next_tick(1) == 100.5


def test_of_a_quick_run_of_short_cells_only_the_last_gets_one(schedule):
    schedule.cell_ended(100.5, began=100.499)
    schedule.cell_began(100.501)
    assert schedule.next_tick(1) == pytest.approx(101.02)
    schedule.cell_ended(100.502, began=100.501)
    assert schedule.next_tick(1) == pytest.approx(100.551)


def test_the_first_sample_leaves_room_for_a_command():
    schedule = Schedule()
    schedule.leave_room_for_a_command(100)
    assert schedule.next_tick(1) == pytest.approx(100.1)
