"""JAX: which is installed, its allocators, its arrays and its errors."""

from __future__ import annotations

import math
import os
import sys
from typing import Any, NamedTuple

from accel_widget import system
from accel_widget.frameworks.contract import Allocator, Counters, Framework, KnownError, Pool, pool
from accel_widget.frameworks.objects import HOST, Block, Contents
from accel_widget.frameworks.torch_xla import PLATFORMS_WITH_FIGURES
from accel_widget.system import packages
from accel_widget.text.advice import pip, then_restart

# The words of XLA's CPU backend.
_ON_THE_HOST = r" Out of memory allocating \d+ bytes"


class JaxBuild(NamedTuple):
    version: str
    # What it has beyond the CPU, by names such as xla_cuda12 and libtpu.
    plugins: tuple[str, ...] = ()


def jax_build() -> JaxBuild | None:
    version = packages.version("jax") if packages.folders("jax") else None
    if version is None:
        return None
    plugins = [entry.name for f in packages.folders("jax_plugins") for entry in system.entries(f, r"[^_].*")]
    # Old builds of jaxlib have the backend inside.
    jaxlib = packages.folders("jaxlib")
    plugins += [name for name in ("cuda", "rocm") if any((folder / name).is_dir() for folder in jaxlib)]
    if packages.folders("libtpu") or "TPU_LIBRARY_PATH" in os.environ:
        plugins.append("libtpu")
    return JaxBuild(version, tuple(plugins))


def started_backends() -> dict[str, Any]:
    """By platform. backends() would start them, and backends_are_initialized() waits for a lock."""
    return dict(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}))


def _allocator(platform: str | None) -> Allocator | None:
    if platform not in PLATFORMS_WITH_FIGURES or not (client := started_backends().get(platform.lower())):
        return None
    devices = {_ordinal(device): device for device in client.local_devices()}

    def read(ordinal: int) -> Pool | None:
        stats = devices[ordinal].memory_stats() if ordinal in devices else None
        if not stats:
            return None
        held = stats.get("pool_bytes", 0)
        limit = stats.get("bytes_limit", 0)
        # A TPU has no pool, and so no peak of one.
        counters = Counters(stats.get("peak_bytes_in_use"), stats.get("peak_pool_bytes"))
        # The allocator rounds its limit down. With preallocation off, the pool grows from nothing.
        return pool("JAX", stats["bytes_in_use"], held, counters, up_front=held >= 0.99 * limit > 0)

    return Allocator(max(devices) + 1, read)


def _ordinal(device: Any) -> int:
    """JAX can be told to skip some of the visible GPUs, but their hardware ids stay CUDA's ordinals."""
    is_gpu = device.platform == "gpu"
    return int(device.local_hardware_id if is_gpu else device.client.local_devices().index(device))


def _open_array(array: Any) -> Contents:
    if array.is_deleted():
        return (), []
    sharding = array.sharding
    size = math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize
    blocks = []
    for device in sharding.addressable_devices:
        if device.platform == HOST or "host" in (sharding.memory_kind or ""):
            place = HOST
        else:
            place = f"{'cuda' if device.platform == 'gpu' else 'xla'}:{_ordinal(device)}"
        # Its real address is known only once it has been computed.
        blocks.append(Block(place, id(array) + device.id, size, is_range=False, owner=array))
    return blocks, []


def _no_backend(names: str, torch_type: str | None) -> KnownError:
    return KnownError(
        rf"Unknown backend:? '?(?:{names})\b|Unable to initialize backend '(?:{names})'"
        rf"|Backend '(?:{names})' failed to initialize",
        torch_type,
        causes=(
            *("jax.platforms", "jax.no-plugin", "jax.driver-too-old", "mask.hides-all", "jax.plugin-fails"),
            *("jax.plugin-mismatch", "jax.plugins-clash", "vendor", "framework.started-on-cpu"),
        ),
    )


FRAMEWORK = Framework(
    (
        # Source: pytorch/xla#9524.
        KnownError(
            r"Ran out of memory in memory space [vs]mem",
            usual_cause="One operation needs more of the TPU's small scratch memory than there is. "
            "Freeing device memory does not help.",
            fix="Give that operation smaller blocks or shapes.",
        ),
        # gRPC uses the same status for quotas and for long messages.
        KnownError(
            rf"RESOURCE_EXHAUSTED:(?!{_ON_THE_HOST}|.{{0,200}}?memory space [vs]mem).{{0,200}}?"
            r"(?:[Oo]ut of memory|Attempting to (?:allocate|reserve)|Failed to allocate request for)",
            problem="out of memory",
            # Source: jax-ml/jax#15361.
            usual_cause="On a GPU, JAX keeps to 75% of the memory. XLA_PYTHON_CLIENT_MEM_FRACTION sets that.",
        ),
        KnownError(f"RESOURCE_EXHAUSTED:{_ON_THE_HOST}", HOST, "out of memory"),
        _no_backend("cuda|rocm", "cuda"),
        _no_backend("tpu", "tpu"),
        _no_backend("gpu|METAL|oneapi", None),
        KnownError(
            r"No FFI handler registered for \S+ on a platform CUDA|Unexpected PJRT_\w+ size"
            r"|Mismatched PJRT plugin PJRT API version",
            causes=("jax.plugin-mismatch", "jax.plugins-clash"),
        ),
    ),
    _allocator,
    (("jax._src.array", "ArrayImpl", _open_array),),
    then_restart("Upgrade it", pip("install", "-U", "jax", "jaxlib")),
)
