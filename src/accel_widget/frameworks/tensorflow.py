"""TensorFlow: its pools and its errors."""

from __future__ import annotations

import os
import sys
from typing import Any

from accel_widget.frameworks.contract import Allocator, Counters, Framework, KnownError, Pool, pool

_BUILDS = {"CUDA": "is_cuda_build", "ROCM": "is_rocm_build"}


def _allocator(platform: str | None) -> Allocator | None:
    """Only for pools that are taken whole. TensorFlow does not tell the size of one that grows."""
    module = sys.modules.get("tensorflow.python.eager.context")
    # The calls in tf.config would make this context, and start it.
    context = module.context_safe() if module and platform in _BUILDS else None
    if context is None or not context._initialized:
        return None
    if not sys.modules["tensorflow.python.platform.build_info"].build_info.get(_BUILDS[platform or ""]):
        return None
    gpus, limits = context.get_visible_devices("GPU"), _limits(context)
    # The numbers differ where a GPU has been split into logical devices, or passed over as too old.
    if not gpus or len(gpus) != len(limits) or _grows(context, gpus):
        return None
    # It numbers the GPUs that it was left from 0. Their physical names keep the runtime's ordinals.
    ordinals = sorted(int(gpu.name.rpartition(":")[2]) for gpu in gpus)
    names = {ordinal: f"GPU:{number}" for number, ordinal in enumerate(ordinals)}

    def read(ordinal: int) -> Pool | None:
        if ordinal not in names:
            return None
        stats = context.get_memory_info(names[ordinal])
        if not (stats["current"] or stats["peak"]):  # The pool is taken at the first allocation.
            return None
        limit = limits[names[ordinal]]
        return pool("TensorFlow", stats["current"], limit, Counters(stats["peak"]), up_front=True)

    return Allocator(ordinals[-1] + 1, read, None, lambda ordinal: context.reset_memory_stats(names[ordinal]))


def _grows(context: Any, gpus: list[Any]) -> bool:
    if os.environ.get("TF_GPU_ALLOCATOR") or os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true":
        return True
    return any(context.get_memory_growth(gpu) for gpu in gpus)


def _limits(context: Any) -> dict[str, int]:
    """The size of each GPU's pool, by names such as GPU:0. Only the native list of devices has it."""
    eager = sys.modules["tensorflow.python.pywrap_tfe"]
    size_of = sys.modules["tensorflow.python.client.pywrap_tf_session"].TF_DeviceListMemoryBytes
    devices = eager.TFE_ContextListDevices(context._handle)
    try:
        return {
            eager.TF_DeviceListName(devices, at).rpartition("/device:")[2]: size_of(devices, at)
            for at in range(eager.TF_DeviceListCount(devices))
            if eager.TF_DeviceListType(devices, at) == "GPU"
        }
    finally:
        eager.TF_DeleteDeviceList(devices)


FRAMEWORK = Framework((KnownError(r"OOM when allocating tensor", problem="out of memory"),), _allocator)
