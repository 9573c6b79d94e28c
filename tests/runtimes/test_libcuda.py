"""The too-late check against the real libcuda. With no device, a start can only fail."""

import pytest

from rig import column, makers

pytestmark = pytest.mark.runtimes

LOAD = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1')"
COUNT = "cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))"
NOT_INITIALIZED, NO_DEVICE = 3, 100


@pytest.fixture
def kernel(machine, start_kernel):
    makers.libcuda(machine)
    return start_kernel()


def test_a_pin_neither_loads_libcuda_nor_starts_it(kernel):
    is_mapped = "'cuda-compat/libcuda' in open('/proc/self/maps').read()"
    kernel.run("%accel pin 0")
    assert kernel.value(is_mapped) is False
    kernel.run(f"{LOAD}\n%accel pin 1")
    assert (kernel.value(is_mapped), kernel.value(COUNT), kernel.variable()) == (True, NOT_INITIALIZED, "1")
    assert column(kernel.snapshot(), "visible") == [False, True]


def test_a_pin_is_too_late_after_a_start_with_every_gpu_hidden(kernel):
    kernel.run(f"%accel pin none\n{LOAD}")
    assert kernel.value("cuda.cuInit(0)") == NO_DEVICE
    # As the stand-in does, it then answers as if nobody had tried.
    assert kernel.value(COUNT) == NOT_INITIALIZED
    assert "Too late" in kernel.refusal("%accel pin 1")
    assert column(kernel.snapshot(), "visible") == [False, False]
