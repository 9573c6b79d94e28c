"""TensorFlow's and CuPy's pools, from a kernel's cell to its gauge and its note."""

import pytest

from accel_widget.doctor.errors import failed_allocation

from rig import GIB, MIB
from rig.frameworks import cupy

TENSORFLOW = """
import sys
from types import SimpleNamespace as Space
context = Space(
    _initialized=True, _handle=[0], grows=False,
    get_visible_devices=lambda kind: [Space(name="/physical_device:GPU:0")],
    get_memory_growth=lambda gpu: context.grows,
    get_memory_info=lambda name: {"current": 2**31, "peak": 2**31},
)
sys.modules["tensorflow"] = Space()
sys.modules.update({f"tensorflow.python.{name}": module for name, module in {
    "eager.context": Space(context_safe=lambda: context),
    "platform.build_info": Space(build_info={"is_cuda_build": True}),
    "client.pywrap_tf_session": Space(TF_DeviceListMemoryBytes=lambda *_: 9 * 2**30),
    "pywrap_tfe": Space(
        TFE_ContextListDevices=list, TF_DeviceListCount=len, TF_DeleteDeviceList=len,
        TF_DeviceListType=lambda *_: "GPU", TF_DeviceListName=lambda *_: "/device:GPU:0",
    ),
}.items()})
"""
OOM = (
    "OOM when allocating tensor with shape[9] and type float on /job:localhost/device:{0}:0 by allocator {0}"
)
CUPY_OOM = "OutOfMemoryError: Out of memory allocating 99,000,000,000 bytes (allocated so far: 5 bytes)."


def note_under(kernel, code):
    return kernel.attempt(code).displays[0]["text/plain"]


def gauge(kernel):
    view = kernel.value(
        "__import__('accel_widget.views.machine').views.machine.build_view(session().refresh())"
    )
    return {part["title"]: part["size"] for part in view["cards"][0]["shares"] if part["kind"] != "driver"}


@pytest.mark.slow
def test_the_gauge_and_the_note_know_each_pool_once_it_has_started(machine, start_kernel):
    cupy(machine.nvidia(1))
    kernel = start_kernel()
    kernel.run("from accel_widget.session.kernel import session; import cupy")
    machine.set("nvidia:0", used=10 * GIB, compute=f"{kernel.pid}:{10 * GIB}")
    assert gauge(kernel) == {"This notebook": "10.0 GiB"}

    kernel.run("kept, dropped = cupy.empty(2**30), cupy.empty(2**29); del dropped")
    assert gauge(kernel) == {"This notebook: tensors": "1.0 GiB", "Cache": "512 MiB", "Runtime": "8.5 GiB"}
    note = note_under(kernel, f"raise MemoryError({CUPY_OOM!r})")
    assert "This kernel: 1.0 GiB in tensors, 512 MiB cached" in note
    assert "92.2 GiB can never fit" in note

    kernel.run(f"del sys.modules['cupy']\n{TENSORFLOW}")
    tensors = {"This notebook: tensors": "2.0 GiB"}
    assert gauge(kernel) == {**tensors, "Reserved by TensorFlow": "7.0 GiB", "Runtime": "1.0 GiB"}
    fail = f"raise RuntimeError({OOM.format('GPU')!r})"
    assert "This kernel: 2.0 GiB in tensors, 7.0 GiB reserved" in note_under(kernel, fail)

    kernel.run("context.grows = True")
    assert gauge(kernel) == {**tensors, "Cache and runtime": "8.0 GiB"}
    assert "was refused on nvidia:0 (cuda:0), which now has 69.2 GiB free" in note_under(kernel, fail)
    machine.set("nvidia:0", used=79 * GIB)
    kernel.snapshot()
    note = note_under(kernel, fail)
    assert "TensorFlow: 2.0 GiB in tensors, and a cache of unknown size" in note
    assert "This kernel: 10.0 GiB" in note


def test_tensorflows_error_says_whose_memory_ran_out():
    assert [failed_allocation(OOM.format(kind)).kind for kind in ("CPU", "GPU")] == ["cpu", None]
    assert (
        failed_allocation("Tried to allocate 20.00 MiB, and failed. CUDA out of memory").request == 20 * MIB
    )
