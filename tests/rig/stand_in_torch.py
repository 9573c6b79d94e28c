"""A stand-in for a CUDA build of torch: tensors without contents, and an allocator that counts them.

rig.frameworks.cuda_torch installs it as torch/__init__.py. Its CUDA starts through the stand-in libcuda.
"""

import ctypes
import sys
import types
from collections import Counter

from torch import version  # noqa: F401

MIB = 2**20
_allocated, _reserved = Counter(), Counter()
# The most that the allocator can reserve on a device.
capacity = 80_000 * MIB
uint8 = "torch.uint8"


class OutOfMemoryError(RuntimeError):
    pass


class device:
    type = "cuda"

    def __init__(self, index):
        self.index = index

    def __str__(self):
        return f"cuda:{self.index}"


def _reserve(index, size):
    _reserved[index] = size
    ctypes.CDLL("libcuda.so.1").stand_in_hold(index, ctypes.c_uint64(size))


class UntypedStorage:
    def __init__(self, size, index):
        self.size, self.device = size, device(index)
        _allocated[index] += size
        _reserve(index, max(_reserved[index], _allocated[index]))

    def __del__(self):
        _allocated[self.device.index] -= self.size

    def nbytes(self):
        return self.size

    def data_ptr(self):
        # Blocks that overlap count once, so their addresses must lie as far apart as real ones do.
        return (id(self) % 2**31) << 32


class Tensor:
    def __init__(self, storage):
        self._storage = storage

    def untyped_storage(self):
        return self._storage

    def __getitem__(self, position):
        return types.SimpleNamespace(item=lambda: 1)

    shape = property(lambda self: (self._storage.size,))
    dtype = property(lambda self: "torch.uint8")
    is_leaf = property(lambda self: True)
    grad = grad_fn = _base = property(lambda self: None)


def empty(size, device="cuda:0", dtype=uint8):
    index = int(device.partition(":")[2])
    if not cuda.default_generators:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
        cuda.default_generators = (None,) * count.value
    if index >= len(cuda.default_generators):
        raise RuntimeError("CUDA error: invalid device ordinal\nCUDA kernel errors might be reported later.")
    if _allocated[index] + size > capacity:
        raise OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB. GPU {index} has a total capacity"
        )
    return Tensor(UntypedStorage(size, index))


ones = empty


def _stats(index):
    counters = {"allocated_bytes": _allocated, "reserved_bytes": _reserved}
    return {name: {"all": {"current": counter[index]}} for name, counter in counters.items()}


def _empty_cache():
    for index in _reserved:
        _reserve(index, _allocated[index])


_C = types.SimpleNamespace(_cuda_hasPrimaryContext=_reserved.__contains__)
cuda = sys.modules["torch.cuda"] = types.ModuleType("torch.cuda")
cuda.default_generators = ()
cuda.is_initialized = lambda: bool(cuda.default_generators)
cuda.memory_stats_as_nested_dict = _stats
cuda.empty_cache = _empty_cache
