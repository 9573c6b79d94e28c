import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from accel_widget.frameworks.contract import Pool
from accel_widget.memory.pools import device_ids, sample
from accel_widget.model import Holder

from rig import GIB
from rig.frameworks import IMPORT_TORCH, THIS_KERNEL, caching, cuda, hpu, jax, needs_torch, seen_as, torch_xla
from rig.machine import HERE

GPUS = [seen_as("nvidia:0", None), seen_as("nvidia:1", "cuda:1"), seen_as("nvidia:2", "cuda:0")]
TPUS = [seen_as("tpu:0", "xla:0"), seen_as("tpu:1", "xla:1")]


def test_figures_go_to_the_device_behind_the_ordinal_and_unused_devices_are_not_asked(imported):
    module = imported(cuda({0: [3 * GIB, 5 * GIB]}))["torch.cuda"]
    assert sample(GPUS) == {"nvidia:2": Pool("torch", 3 * GIB, 2 * GIB, up_front=False)}
    assert module.asked.count("memory_stats_as_nested_dict") == 1


@pytest.mark.parametrize(
    ("build", "owners"),
    [({}, ["nvidia:0"]), ({"cuda": None, "hip": "6.4"}, ["amd:0"]), ({"cuda": None}, [])],
)
def test_the_build_decides_whose_cuda_0_it_is(imported, build, owners):
    imported(cuda({0: [1, 2]}, **build))
    devices = [seen_as("amd:0", "cuda:0"), seen_as("nvidia:0", "cuda:0")]
    assert list(sample(devices)) == owners
    assert device_ids(devices).get("cuda:0") == next(iter(owners), None)


@pytest.mark.parametrize(
    ("module", "vendor", "kind"), [("torch.xpu", "intel", "xpu"), ("torch_npu.npu", "ascend", "npu")]
)
def test_xpu_and_npu_are_read_like_cuda(imported, module, vendor, kind):
    imported({module: caching({1: [10, 30]})})
    devices = [seen_as(f"{vendor}:{4 + n}", f"{kind}:{n}") for n in range(2)]
    assert sample(devices) == {f"{vendor}:5": Pool("torch", 10, 20)}


def test_a_framework_that_has_not_started_is_asked_only_that(imported):
    modules = imported(
        {
            **cuda({0: [1, 2]}, started=False),
            "torch.xpu": caching({0: [1, 2]}, started=False),
            "torch_npu.npu": caching({0: [1, 2]}, started=False),
            **hpu({"InUse": 1, "Limit": 2}, started=False),
            **jax("cuda", {}),
        }
    )
    others = [seen_as("intel:0", "xpu:0"), seen_as("ascend:0", "npu:0"), seen_as("gaudi:0", "hpu")]
    assert sample([*GPUS, *others]) == {}
    for name in ("torch.cuda", "torch.xpu", "torch_npu.npu", "habana_frameworks.torch.hpu"):
        assert modules[name].asked == ["is_initialized"]


def test_a_gaudi_pool_is_up_front_and_belongs_to_the_card_that_this_kernel_took(imported):
    imported(hpu({"InUse": GIB, "Limit": 90 * GIB}))
    child = Holder(THIS_KERNEL.pid + 1, own=True)
    cards = [seen_as("gaudi:0", "hpu", holders=(child,)), seen_as("gaudi:1", "hpu", holders=(THIS_KERNEL,))]
    assert sample(cards) == {"gaudi:1": Pool("torch", GIB, 89 * GIB, up_front=True)}
    assert sample([seen_as("gaudi:0", "hpu"), seen_as("gaudi:1", "hpu")]) == {}
    assert list(sample([seen_as("gaudi:0", None), seen_as("gaudi:1", "hpu")])) == ["gaudi:1"]


def test_the_cores_of_a_chip_add_up(imported):
    imported(torch_xla([1, 2, 10, 20]))
    chips = [seen_as("tpu:0", "xla:0"), seen_as("tpu:1", "xla:2")]
    assert sample(chips) == {"tpu:0": Pool("torch-xla", 3, 0), "tpu:1": Pool("torch-xla", 30, 0)}
    assert sample(TPUS) == {}, "these names do not fit four cores"
    assert sample([chips[0], replace(chips[1], torch_device=None)]) == {}


@pytest.mark.parametrize("version", ["2.8.0", "2.8.1", "2.8.0+git1234", "2.9.0+git2820f7c", "unknown"])
def test_a_torch_xla_that_might_abort_is_never_asked(imported, version):
    core = imported(torch_xla([1, 2], version))["torch_xla"]._XLAC
    assert (sample(TPUS), core.asked) == ({}, [])


@pytest.mark.parametrize(
    "state", [{"started": False}, {"in_use": False}, {"spmd": True}, {"platform": "CPU"}]
)
def test_torch_xla_is_read_only_once_it_uses_these_devices(imported, state):
    core = imported(torch_xla([1, 2], **state))["torch_xla"]._XLAC
    assert sample(TPUS) == {}
    assert "_xla_memory_info" not in core.asked


@pytest.mark.parametrize(("pool", "up_front"), [(60 * GIB - 256, True), (4 * GIB, False)])
def test_a_jax_pool_is_up_front_unless_it_grows(imported, pool, up_front):
    imported(jax("cuda", {1: {"bytes_in_use": GIB, "pool_bytes": pool, "bytes_limit": 60 * GIB}}))
    assert sample(GPUS) == {"nvidia:1": Pool("JAX", GIB, pool - GIB, up_front)}


def test_jax_on_a_tpu_has_no_pool_to_report(imported):
    imported(jax("tpu", {8: {"bytes_in_use": 5, "bytes_limit": GIB}, 9: {}}))
    assert sample(TPUS) == {"tpu:0": Pool("JAX", 5, 0)}


def test_two_frameworks_on_one_device_add_up(imported):
    imported(cuda({0: [1, 3]}) | jax("cuda", {0: {"bytes_in_use": 10, "pool_bytes": 90, "bytes_limit": 90}}))
    assert sample(GPUS) == {"nvidia:2": Pool("JAX and torch", 11, 82, up_front=True)}


def test_a_fault_costs_only_its_own_figure(imported):
    imported(cuda({0: [None, None], 1: [1, 2]}) | {"torch.xpu": SimpleNamespace(), "torch_xla": object()})
    assert sample(GPUS) == {"nvidia:1": Pool("torch", 1, 1)}


def test_mps_is_asked_only_once_metal_has_started(machine):
    library = machine.root / "dyld.so"
    subprocess.run(["cc", "-shared", "-fPIC", HERE / "dyld.c", "-o", library], check=True)
    code = f"""
import ctypes, sys, types
from accel_widget.model import Device
from accel_widget.memory.pools import sample
dyld = ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)
sys.modules["torch.mps"] = types.SimpleNamespace(
    current_allocated_memory=lambda: print("asked") or 5, driver_allocated_memory=lambda: 12,
    _is_in_bad_fork=bool, empty_cache=None)
devices = [Device("apple:0", "apple", 0, visible=True, torch_device="mps")]
print(sample(devices))
dyld.start_metal()
print(sample(devices)["apple:0"].cache)
"""
    assert machine.python("-c", code).split() == ["{}", "asked", "7"]


def test_sampling_imports_no_framework(machine):
    code = "import sys; from accel_widget.memory import pools; print(pools.sample([]), *sys.modules)"
    words = machine.torch().python("-c", code).split()
    assert words[0] == "{}"
    assert not {"torch", "jax", "torch_xla", "IPython"} & set(words)


@pytest.mark.slow
@needs_torch
def test_real_torch_has_the_calls_that_the_stand_ins_have_and_is_not_started(machine):
    code = """
from accel_widget.memory.pools import started
for module in (torch.cuda, torch.xpu):
    assert module.default_generators == () and module.empty_cache and module.memory_stats_as_nested_dict
assert torch.mps.current_allocated_memory and torch.mps.driver_allocated_memory and torch.mps._is_in_bad_fork
print(started(), torch.cuda.is_initialized(), torch.xpu.is_initialized())
"""
    assert machine.real_torch().python("-c", IMPORT_TORCH + code) == "[] False False\n"
