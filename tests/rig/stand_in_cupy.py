"""A stand-in for CuPy: arrays without contents, with the fields of cupy/_core/core.pxd and cuda/memory.pxd.

rig.frameworks.cupy installs it as cupy/__init__.py. Slots stand for the fields of Cython's classes.
"""

import contextlib
import itertools
import sys
import types

_addresses = itertools.count(2**40, 2**36)


class BaseMemory:
    __slots__ = ("device_id", "ptr", "size")


class PooledMemory(BaseMemory):
    __slots__ = ("pool",)

    def __del__(self):
        self.pool.used -= self.size


class UnownedMemory(BaseMemory):
    __slots__ = ("_owner",)

    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    __slots__ = ("mem", "ptr")

    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class SingleDeviceMemoryPool:
    used = total = 0

    def used_bytes(self):
        return self.used

    def total_bytes(self):
        return self.total

    def free_all_blocks(self):
        self.total = self.used


class MemoryPool:
    """The real one's used_bytes() and the like ask CUDA for the current device, so they are left out."""

    __slots__ = ("__pools",)

    def __init__(self):
        self.__pools = None

    def malloc(self, size, device):
        self.__pools = self.__pools or (SingleDeviceMemoryPool(), SingleDeviceMemoryPool())
        memory = PooledMemory()
        memory.ptr, memory.size, memory.device_id = next(_addresses), size, device
        memory.pool = pool = self.__pools[device]
        pool.used += size
        pool.total = max(pool.total, pool.used)
        return MemoryPointer(memory, 0)


class _ndarray_base:
    __slots__ = ("data", "dtype", "shape")


class ndarray(_ndarray_base):
    __slots__ = ()

    def __init__(self, size, memptr):
        self.shape, self.dtype, self.data = (size,), types.SimpleNamespace(name="uint8"), memptr

    def __getitem__(self, part):
        return ndarray(part.stop - part.start, MemoryPointer(self.data.mem, part.start))


def empty(size, device=0):
    return ndarray(size, _pool.malloc(size, device))


def asarray(tensor):
    """Shares the first half of a tensor of the stand-in torch."""
    storage = tensor.untyped_storage()
    memory = UnownedMemory(storage.data_ptr(), storage.nbytes() // 2, tensor, storage.device.index)
    return ndarray(memory.size, MemoryPointer(memory, 0))


def get_default_memory_pool():
    return _pool


def _device(index):
    entered.append(index)
    return contextlib.nullcontext()


_pool = MemoryPool()
# The devices that were made current, which starts CUDA on them.
entered = []
cuda = types.SimpleNamespace(Device=_device, runtime=types.SimpleNamespace(is_hip=False))
sys.modules["cupy._core.core"] = sys.modules["cupy.cuda.memory"] = sys.modules[__name__]
