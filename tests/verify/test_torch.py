"""verify beside a torch or a driver that behaves as some real ones do."""

import pytest

from rig import GIB
from rig.machine import HERE
from rig.verifying import verify

TORCH = (HERE / "stand_in_torch.py").read_text()


@pytest.fixture
def gpu(machine):
    machine.nvidia(1).nvidia_smi().set("cuda", shows=1)
    return machine


def test_the_assertion_that_torch_raises_on_a_full_mig_slice_gets_a_note(gpu):
    text = "NVML_SUCCESS == r INTERNAL ASSERT FAILED at ../c10/cuda/CUDACachingAllocator.cpp:830"
    source = f"{TORCH}\ndef OutOfMemoryError(_): return RuntimeError({text!r})"
    checks = verify(gpu.torch(source=source, cuda="12.8"))
    assert (checks.failed, "Probably out of memory on nvidia:0" in checks.detail("out-of-memory")) == (
        [],
        True,
    )


def test_a_free_that_reports_too_much_fails(gpu):
    source = f"{TORCH}\ncuda.empty_cache = lambda: (_empty_cache(), _reserved[0].become(-{20 * GIB}),"
    source += f" _allocated[0].become(-{20 * GIB}))"
    assert verify(gpu.torch(source=source, cuda="12.8")).failed == [("free", "nvidia:0")]


@pytest.mark.slow
def test_memory_that_the_multi_process_service_holds_for_us_is_no_failure(gpu):
    gpu.torch(source=TORCH, cuda="12.8").set("cuda", pid=gpu.start("/dev/nvidia0"))
    checks = verify(gpu, CUDA_MPS_PIPE_DIRECTORY="/mps")
    assert (checks.failed, checks.results("holder", "split")) == ([], ["skip", "skip"])
