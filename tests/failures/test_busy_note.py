"""The note under CUDA's "busy or unavailable", in a real kernel."""

import pytest

from rig import GIB

FAILURE = "raise RuntimeError('CUDA error: CUDA-capable device(s) is/are busy or unavailable')"
SHARED, PROHIBITED, EXCLUSIVE = 0, 2, 3


@pytest.fixture
def note(machine, start_kernel):
    def note(*modes):
        """On three GPUs, of which the first few are held and in these compute modes."""
        machine.nvidia(3)
        pid = machine.start(notebook="/home/ada/train.ipynb")
        for index, mode in enumerate(modes):
            machine.set(f"nvidia:{index}", mode=mode, used=GIB, compute=f"{pid}:{GIB}")
        kernel = start_kernel()
        kernel.snapshot()
        (shown,) = kernel.attempt(FAILURE).displays
        return shown["text/plain"]

    return note


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "truth"), [(SHARED, "can be shared"), (None, "does not say")])
def test_a_gpu_that_is_not_exclusive_is_not_said_to_be(note, mode, truth):
    text = note(mode, PROHIBITED)
    assert "one process at a time" not in text
    for part in (truth, "0: Child of train.ipynb", "compute mode Prohibited", "\n%accel pin nvidia:2"):
        assert part in text


def test_only_the_exclusive_gpu_is_blamed(note):
    text = note(SHARED, EXCLUSIVE)
    assert "accel_widget: nvidia:1 serves one process at a time, and is taken." in text
    assert "nvidia:0" not in text
