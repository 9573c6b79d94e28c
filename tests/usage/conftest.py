import pytest

from rig.frameworks import cuda_torch

TORCH = """
import time, torch, accel_widget
def gib(count, device=0):
    return torch.empty(int(count * 2**30), device=f"cuda:{device}")
"""


@pytest.fixture
def torch_kernel(machine, start_kernel):
    """On two GPUs whose driver lists the stand-in torch as a holder."""
    cuda_torch(machine.nvidia(2)).set("cuda", holds=1)
    kernel = start_kernel()
    kernel.run(f"%config Accel.interval = 0.1\n%accel info\n{TORCH}")
    return kernel
