import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.model import Memory
from accel_widget.vendors.intel import VENDOR
from accel_widget.vendors.software import FrameworkMemory

from rig import GIB, codes, column
from rig.vendors.intel import ARC, IDLE, IGPU, MAX, START, install, report

TOTAL = 15 * GIB


def load(machine, name):
    """Code that maps a library of this name."""
    copy = shutil.copy(machine.libraries / "intel/libze_loader.so.1", machine.root / name)
    return f"import ctypes; ctypes.CDLL('{copy}')"


@pytest.fixture
def xpu(monkeypatch):
    """A torch.xpu with two devices, and memory reserved on the second."""

    def mem_get_info(index):
        module.asked.append(index)
        if isinstance(module.answer, Exception):
            raise module.answer
        return module.answer

    module = SimpleNamespace(
        asked=[],
        answer=(5 * GIB, TOTAL),
        is_initialized=lambda: True,
        device_count=lambda: 2,
        memory_reserved=lambda index: 8 * GIB * index,
        mem_get_info=mem_get_info,
    )
    monkeypatch.setitem(sys.modules, "torch.xpu", module)
    return module


def measure(machine=None):
    return VENDOR.software.measure(machine or report(ARC, ARC, ARC, IGPU), ["intel:0", "intel:2", "intel:3"])


def test_torch_is_asked_only_where_it_reserves_memory(xpu):
    assert (measure(), xpu.asked) == (FrameworkMemory({"intel:2": Memory(TOTAL, 10 * GIB, 5 * GIB)}), [1])


def test_usage_is_at_least_what_torch_reserves(xpu):
    xpu.answer = (TOTAL - 8 * GIB + GIB // 2, TOTAL)
    assert measure().memory["intel:2"].used == 8 * GIB


@pytest.mark.parametrize("change", [{"is_initialized": lambda: False}, {"device_count": lambda: 3}])
def test_a_torch_that_has_not_started_on_these_devices_is_not_asked(xpu, change):
    vars(xpu).update(change)
    assert (measure(), xpu.asked) == (FrameworkMemory(), [])


def test_torch_is_not_asked_what_the_driver_tells(xpu):
    machine = report(ARC, ARC, ARC, IGPU)
    known = [replace(r, device=replace(r.device, memory=Memory(TOTAL, 0, TOTAL))) for r in machine.readings]
    assert (measure(replace(machine, readings=tuple(known))), xpu.asked) == (FrameworkMemory(), [])


@pytest.mark.parametrize(
    "answer", [(TOTAL, TOTAL), (14 * GIB, TOTAL), (0, TOTAL), (GIB, 9 * GIB), None, RuntimeError("no aspect")]
)
def test_an_answer_that_cannot_be_true_is_no_figure(xpu, answer):
    xpu.answer = answer
    found = measure()
    assert (found.memory, [finding.code for finding in found.findings]) == ({}, ["intel.torch-usage-unknown"])


def test_a_torch_without_the_call_says_so_once(xpu):
    del xpu.mem_get_info
    xpu.memory_reserved = lambda index: GIB
    (finding,) = measure().findings
    assert "intel:0, intel:2" in finding.message
    assert finding.message.count("has no attribute") == 1


def test_an_integrated_gpu_stays_shared_and_survives_a_refusal(xpu):
    xpu.device_count, xpu.memory_reserved = lambda: 1, lambda index: GIB
    assert VENDOR.software.measure(report(IGPU), ["intel:0"]).memory["intel:0"].shared
    xpu.answer = RuntimeError("The device doesn't support querying the available free memory.\nMore text")
    found = VENDOR.software.measure(report(IGPU), ["intel:0"])
    assert (found.memory, found.findings[0].severity) == ({}, "info")
    assert found.findings[0].message.endswith("available free memory.")


def test_only_an_xpu_build_of_torch_works(tmp_path):
    assert VENDOR.software.works_with(TorchBuild(tmp_path, "2.9.1+xpu", xpu="20250201"))
    assert not VENDOR.software.works_with(TorchBuild(tmp_path, "2.9.1", cuda="12.8"))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libtorch_xpu.so").touch()
    assert VENDOR.software.works_with(TorchBuild(tmp_path, "2.5.1"))


def test_a_pin_works_after_the_import_and_not_after_the_first_enumeration(machine, start_kernel):
    install(machine, ARC, ARC)
    kernel = start_kernel()
    kernel.run(load(machine, "libsycl.so.8"))
    kernel.run("%accel pin 1\n%accel unpin")
    kernel.run(load(machine, "libur_adapter_level_zero_v2.so.0"))
    assert "keeps intel:0, intel:1" in kernel.refusal("%accel pin 1")
    kernel.run("%env ZE_AFFINITY_MASK=1")
    document = kernel.snapshot()
    assert column(document, "visible") == [True, True]
    assert "mask.changed-after-start" in codes(document)


def test_sycl_may_have_settled_on_a_selector_that_hid_every_gpu(machine, start_kernel):
    install(machine, ARC, ARC)
    kernel = start_kernel()
    kernel.run("%env ONEAPI_DEVICE_SELECTOR=!level_zero:1")
    kernel.run(load(machine, "libsycl.so.9"))
    assert "may have started" in kernel.refusal("%accel pin 0")


def test_the_list_follows_a_hierarchy_set_in_the_notebook(machine, start_kernel):
    install(machine, MAX, MAX)
    kernel = start_kernel()
    assert len(kernel.snapshot()["devices"]) == 4
    kernel.run("%env ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE\n%accel pin 1")
    kernel.run(START)
    assert kernel.variable("ZE_AFFINITY_MASK") == "1"
    assert column(kernel.snapshot(), "torch_device") == [None, "xpu:0"]


def test_torch_fills_in_the_usage_that_the_driver_hides(machine, start_kernel):
    install(machine, ARC, ARC).set("intel:1", free=ARC.size)
    kernel = start_kernel()
    kernel.run("%accel pin 1")
    kernel.run(f"""{START}
import sys, types
sys.modules['torch'] = types.ModuleType('torch')
sys.modules['torch.xpu'] = types.SimpleNamespace(
    is_initialized=lambda: True,
    device_count=lambda: 1,
    memory_reserved=lambda index: {GIB},
    mem_get_info=lambda index: ({5 * GIB}, {TOTAL}),
)""")
    assert [memory["used"] for memory in column(kernel.snapshot(), "memory")] == [IDLE, 10 * GIB]
