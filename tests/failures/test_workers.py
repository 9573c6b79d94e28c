"""An error that a worker raised is told from this kernel's own."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from accel_widget.doctor import errors
from accel_widget.failures import causes, workers
from accel_widget.failures.past_cells import Cell
from accel_widget.failures.past_errors import failure_of
from accel_widget.vendors import VENDORS

ASSERT = "CUDA error: device-side assert triggered"
NO_GPU = "Attempting to deserialize object on a CUDA device but torch.cuda.is_available() is False."
RAY = "\x1b[36mray::train()\x1b[39m (pid=71, ip=10.0.0.2)\n  File 'x.py'\nRuntimeError: "
ELASTIC = "Root Cause (first observed failure):\n[0]:\n  host      : box\n  rank      : 3 (local_rank: 1)\n"


def failure(error):
    return failure_of(error, Cell("cell [1] f()", "f()"))


@pytest.mark.parametrize(
    ("error", "title"),
    [
        (RuntimeError(RAY + ASSERT), "a Ray task"),
        (
            RuntimeError(f"Caught RuntimeError in DataLoader worker process 2.\n{ASSERT}"),
            "DataLoader worker 2",
        ),
        (Exception(f"\n\n-- Process 1 terminated with the following error:\n{ASSERT}"), "rank 1"),
        (Exception(ELASTIC + ASSERT), "rank 3"),
        (subprocess.CalledProcessError(1, "torchrun", stderr=f"[rank5]: {ASSERT}".encode()), "rank 5"),
        (subprocess.CalledProcessError(1, "python a.py", stderr=ASSERT), "a command that the cell ran"),
        (OSError(f"500 Server Error: {ASSERT}"), "another program or a server"),
    ],
)
def test_a_workers_spoiled_context_is_not_this_kernels(error, title):
    note = str(causes.spoiled_context(failure(error), None, None))
    assert f"This error came from {title}" in note
    assert "This kernel need not restart." in note


@pytest.mark.parametrize("text", [ASSERT, f"Caught RuntimeError in replica 1 on device 1.\n{ASSERT}"])
def test_a_thread_is_no_worker(text):
    assert failure(RuntimeError(text)).worker is None


def test_dasks_error_is_a_workers_unless_the_workers_are_threads(monkeypatch):
    client = {"__name__": "distributed.client"}
    exec(f"def result(): raise RuntimeError({ASSERT!r})", client)
    with pytest.raises(RuntimeError) as caught:
        client["result"]()
    assert failure(caught.value).worker.title == "a Dask worker"
    threads = SimpleNamespace(Worker=SimpleNamespace(_instances=[object()]))
    monkeypatch.setitem(sys.modules, "distributed.worker", threads)
    assert failure(caught.value).worker is None


@pytest.mark.parametrize(
    ("vendor", "text", "advice"),
    [
        ("nvidia", NO_GPU, "@ray.remote(num_gpus=1)"),
        ("nvidia", "No CUDA GPUs are available", "@ray.remote(num_gpus=1)"),
        ("intel", "No XPU devices are available", "@ray.remote(num_gpus=1)"),
        ("nvidia", "CUDA out of memory. Tried to allocate 2.00 GiB", "ran out of memory"),
        ("nvidia", "CUDA error: invalid device ordinal", "from 0"),
        ("nvidia", "Torch not compiled with CUDA enabled", "packages can differ"),
    ],
)
def test_a_ray_tasks_error_gets_no_list_of_this_kernels_devices(vendor, text, advice):
    failed = failure(RuntimeError(RAY + text))
    machine = SimpleNamespace(vendors=[SimpleNamespace(vendor=VENDORS[vendor], devices=[object()])])
    note = workers.in_a_cluster(failed.worker, failed.text, machine)
    assert (note.headline.startswith("This error came from a Ray task"), note.facts) == (True, ())
    assert advice in str(note)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (ASSERT, "label or an index out of range"),
        ("CUDA error: an illegal memory access was encountered", "CUDA_LAUNCH_BLOCKING"),
        ("HIP error: an illegal memory access was encountered", "AMD_SERIALIZE_KERNEL"),
        ("CUDA error: misaligned address", "CUDA_LAUNCH_BLOCKING"),
        ("CUDA error: unspecified launch failure", "CUDA_LAUNCH_BLOCKING"),
        ("CUDA error: the launch timed out and was terminated", "display"),
        ("cudaErrorIllegalInstruction: an illegal instruction was encountered", "extension"),
        ("Failed to synchronize the stop event: CUDA_ERROR_ILLEGAL_ADDRESS", "index out of range"),
    ],
)
def test_every_error_that_spoils_the_context_asks_for_a_restart(text, advice):
    note = str(causes.spoiled_context(failure(RuntimeError(text)), None, None))
    assert "Only a restart helps" in note
    assert advice in note


def test_torchs_standing_advice_on_assertions_spoils_nothing():
    text = "CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
    assert errors.with_problem(text, "spoils the context") is None
