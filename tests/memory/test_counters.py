"""What the frameworks count, beside their present use."""

import pytest

from accel_widget.frameworks.contract import Counters
from accel_widget.memory.pools import reset_peaks, sample

from rig.frameworks import caching, cuda, cuda_torch, jax, seen_as

GPUS = [seen_as("nvidia:0", "cuda:0"), seen_as("nvidia:1", "cuda:1")]


def stats(added=(70, 50), **more):
    return {
        "allocated_bytes": {"all": {"current": 10, "peak": 30, "allocated": added[0]}},
        "reserved_bytes": {"all": {"current": 20, "peak": 40, "allocated": added[1]}},
        **more,
    }


def events(split, retries, ooms):
    return {
        "inactive_split_bytes": {"all": {"current": split}},
        "num_alloc_retries": retries,
        "num_ooms": ooms,
    }


def test_torch_counts_and_only_the_wanted_peaks_are_reset(machine):
    code = """
import torch
from accel_widget.memory.pools import reset_peaks, sample
from accel_widget.model import Device
devices = [Device(f"nvidia:{n}", "nvidia", n, visible=True, torch_device=f"cuda:{n}") for n in range(2)]
kept = torch.empty(10)
torch.empty(30), torch.empty(7, "cuda:1")
torch.inactive_split_bytes[0] = 5
try:
    torch.empty(torch.capacity)
except torch.OutOfMemoryError:
    print(*sample(devices)["nvidia:0"].counters)
reset_peaks(devices, ["nvidia:0"])
print(*(pool.counters[:2] for pool in sample(devices).values()))
"""
    lines = cuda_torch(machine.nvidia(2)).python("-c", code).splitlines()
    assert lines == ["40 40 40 40 5 1 1", "(10, 15) (7, 7)"]


@pytest.mark.parametrize(
    ("given", "counters"),
    [
        pytest.param(stats(**events(5, 2, 1)), Counters(30, 40, 70, 50, 5, 2, 1), id="native"),
        pytest.param(stats((0, 0), **events(0, 0, 0)), Counters(30, 40), id="cudaMallocAsync"),
        pytest.param(stats(), Counters(30, 40, 70, 50), id="fewer keys"),
    ],
)
def test_what_a_backend_does_not_count_is_unknown(imported, given, counters):
    imported(cuda({0: [10, 20]}))["torch.cuda"].memory_stats_as_nested_dict = lambda index: given
    assert sample(GPUS)["nvidia:0"].counters == counters


def test_the_peaks_of_two_frameworks_do_not_add_up(imported):
    modules = imported(cuda({0: [10, 20]}) | jax("cuda", {0: {"bytes_in_use": 1, "peak_bytes_in_use": 9}}))
    modules["torch.cuda"].memory_stats_as_nested_dict = lambda index: stats(**events(5, 2, 1))
    assert sample(GPUS)["nvidia:0"].counters == Counters(fragmented=5, retries=2, failures=1)


def test_an_unused_device_is_not_reset(imported):
    module, reset = caching({1: [10, 30]}), []
    module.reset_peak_memory_stats = reset.append
    imported({"torch_npu.npu": module})
    reset_peaks([seen_as(f"ascend:{n}", f"npu:{n}") for n in range(2)], ["ascend:0", "ascend:1"])
    assert reset == [1]
