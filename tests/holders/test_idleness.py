import pytest

from accel_widget.holders import survey
from accel_widget.holders.idleness import followed, idle_since, is_working
from accel_widget.holders.server import KernelStatus

IDLE = KernelStatus(None, "id", "a.ipynb", "idle", 100)


def watched(*readings):
    """Each has its time, the CPU ticks, and perhaps the word "load"."""
    activity = None
    for now, ticks, *load in readings:
        activity = followed(activity, ticks, now, has_load=bool(load))
    return activity


FLAT = watched((5000, 70), (5005, 70))


def test_a_kernel_is_idle_since_its_last_activity_if_its_cpu_time_is_flat():
    assert idle_since(FLAT, IDLE) == 100


@pytest.mark.parametrize(
    ("activity", "status"),
    [
        pytest.param(watched((5000, 70)), IDLE, id="one reading"),
        pytest.param(watched((5000, 70), (5003, 70)), IDLE, id="it may be between two bursts"),
        pytest.param(watched((5000, 70), (5005, 75)), IDLE, id="a thread computes"),
        pytest.param(watched((5000, 70), (5005, 20)), IDLE, id="a child has left"),
        pytest.param(watched((5000, 70), (5001, 170), (5300, 170)), IDLE, id="a burst was seen"),
        pytest.param(watched((5000, 70), (5001, 170), (5300, 170)), None, id="a job's burst was seen"),
        pytest.param(FLAT._replace(has_background_work=True), IDLE, id="a burst came before"),
        pytest.param(FLAT, IDLE._replace(state="busy"), id="a silent cell runs"),
        pytest.param(FLAT, IDLE._replace(state="starting"), id="the server does not know"),
        pytest.param(watched((5000, 70), (5005, 70, "load")), IDLE, id="load"),
        pytest.param(watched((5000, 70, "load"), (9000, 70)), None, id="it has only just stopped waiting"),
        pytest.param(FLAT, None, id="no server, and only just seen"),
    ],
)
def test_without_all_the_evidence_nothing_is_called_idle(activity, status):
    assert idle_since(activity, status) is None


def test_the_widget_looks_often_enough_to_call_a_job_working():
    gap = survey._WHILE_ALL_WORK + 2  # A look waits for the next frame.
    assert is_working(watched((5000, 70, "load"), (5000 + gap, 2000, "load")), None)


def test_work_that_was_seen_counts_though_the_server_missed_it():
    assert idle_since(watched((5000, 70), (5010, 900), (5610, 900)), IDLE) == 5010
    assert idle_since(watched((5000, 70), (9000, 90000), (9600, 90000)), IDLE) == 9000


def test_the_ticks_of_a_cell_and_of_an_idle_kernels_timers_are_no_later_work():
    assert idle_since(watched((50, 70), (9000, 90000), (9005, 90000)), IDLE) == 100
    assert idle_since(watched((5000, 70), (9000, 170), (9005, 170)), IDLE) == 100


def test_without_a_server_a_process_is_idle_only_from_when_it_was_first_seen_to_rest():
    assert idle_since(watched((5000, 70), (5010, 900), (5040, 900), (5610, 901)), None) == 5010
    assert idle_since(watched((5000, 70), (5060, 70)), None) == 5000
    assert idle_since(watched((5000, 70), (9000, 900), (9000.5, 900)), None) is None


def test_a_trickle_of_work_is_work_however_often_it_is_read():
    assert idle_since(watched(*((5000 + n, n) for n in range(100))), None) is None


def test_a_process_is_working_between_its_bursts_and_a_kernel_not_for_a_cell_that_has_ended():
    burst = (5000, 70), (5001, 170)
    assert is_working(watched(*burst, (5020, 170)), IDLE)
    assert not is_working(watched(*burst, (5040, 170)), IDLE)
    assert not is_working(watched(*burst), IDLE._replace(last_activity=5001))
