"""CuPy: its pools, its arrays and its errors. Nothing here calls into CUDA unless a pool is emptied."""

from __future__ import annotations

import gc
import sys
from typing import Any

from accel_widget.frameworks.blocks import Block, Contents
from accel_widget.frameworks.classes import is_a, loaded_class
from accel_widget.frameworks.contract import Allocator, Framework, KnownError, Pool, pool

# The class, written in Cython, that has a CuPy array's fields.
CUPY_ARRAY = ("cupy._core.core", "_ndarray_base")


def _allocator(platform: str | None) -> Allocator | None:
    module = sys.modules.get("cupy")
    if module is None or platform != ("ROCM" if module.cuda.runtime.is_hip else "CUDA"):
        return None
    # Each method of CuPy's pool first asks CUDA for the current device, which would start it. The pools of
    # the devices are a private field, made on first use, and their counters are on the host.
    pools: dict[int, Any] = {}
    for field in gc.get_referents(module.get_default_memory_pool()):
        if isinstance(field, (tuple, dict)):  # It is a dict in older releases.
            pools = dict(field) if isinstance(field, dict) else dict(enumerate(field))

    def read(ordinal: int) -> Pool | None:
        if ordinal not in used:
            return None
        return pool("CuPy", pools[ordinal].used_bytes(), pools[ordinal].total_bytes())

    def empty() -> None:
        for ordinal in used:
            with module.cuda.Device(ordinal):
                pools[ordinal].free_all_blocks()

    # Noted now, so that a pool still has figures once it has been emptied.
    used = [ordinal for ordinal, one in pools.items() if one.total_bytes()]
    return Allocator(max(used) + 1, read, empty) if used else None


def _open_array(array: Any) -> Contents:
    (base,) = loaded_class(*CUPY_ARRAY)
    memory = vars(base)["data"].__get__(array).mem
    children = gc.get_referents(array)
    if is_a(memory, "cupy.cuda.memory", "UnownedMemory"):
        children.append(memory._owner)  # Such as the tensor that cupy.asarray() was given.
    return [Block(f"cuda:{memory.device_id}", memory.ptr, memory.size)], children


FRAMEWORK = Framework(
    (KnownError(r"OutOfMemoryError: Out of memory allocating", "cuda", "out of memory"),),
    _allocator,
    ((*CUPY_ARRAY, _open_array),),
)
