"""The allocators that the user's code has started. Nothing here imports a framework or starts one."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from accel_widget import log
from accel_widget.session.memory import metal
from accel_widget.vendors.tpu.started import started_torch_xla

# Whose devices a PJRT platform drives, and what torch calls them.
_PLATFORMS = {
    "cuda": ("nvidia", "cuda"),
    "rocm": ("amd", "cuda"),
    "tpu": ("tpu", "xla"),
    "neuron": ("neuron", "xla"),
}


@dataclass(frozen=True)
class Pool:
    """What a framework holds on one device."""

    framework: str
    tensors: int
    # Held by the framework, but not in tensors.
    cache: int
    # True for a pool that was taken whole at the start, so that its size says nothing about the need.
    up_front: bool = False


@dataclass(frozen=True)
class Allocator:
    """One started framework on one vendor's devices, which it numbers from 0."""

    vendor: str
    # The device type in torch's names, as in cuda:0.
    kind: str
    count: int
    # None for a device that the framework has not used.
    read: Callable[[int], Pool | None]
    # None where the framework keeps its pool until the process ends.
    empty: Callable[[], object] | None = None

    def pools(self) -> dict[int, Pool]:
        """By ordinal, without the devices that are unused or do not answer."""
        found = {}
        for ordinal in range(self.count):
            with log.suppress(Exception):
                if pool := self.read(ordinal):
                    found[ordinal] = pool
        return found


def started() -> list[Allocator]:
    found: list[Allocator] = []
    for name, find in _FINDERS.items():
        if (module := sys.modules.get(name)) is not None:
            # It may be half imported, or of a version with other calls.
            with log.suppress(Exception):
                found += find(module)
    return found


def _pool(framework: str, tensors: int, held: int, *, up_front: bool = False) -> Pool:
    return Pool(framework, int(tensors), max(int(held) - int(tensors), 0), up_front)


def _caching(vendor: str, kind: str, module: Any) -> Iterator[Allocator]:
    """CUDA, ROCm, XPU and NPU share one allocator design, whose counters are on the host."""
    if not module.is_initialized():
        return

    def read(ordinal: int) -> Pool | None:
        if kind == "cuda" and not sys.modules["torch"]._C._cuda_hasPrimaryContext(ordinal):
            return None
        # memory_allocated() flattens and sorts these same counters, which takes several times as long.
        stats = module.memory_stats_as_nested_dict(ordinal)
        tensors, held = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        used = kind == "cuda" or held["peak"]
        return _pool("torch", tensors["current"], held["current"]) if used else None

    # device_count() reads the mask as it is now, and remembers the answer.
    count = len(getattr(module, "default_generators", ())) or module.device_count()
    yield Allocator(vendor, kind, count, read, module.empty_cache)


def _cuda(module: Any) -> Iterator[Allocator]:
    build = sys.modules["torch.version"]
    # torch_npu and the Gaudi bridge can make torch.cuda answer for their own devices.
    if build.hip or build.cuda:
        yield from _caching("amd" if build.hip else "nvidia", "cuda", module)


def _hpu(module: Any) -> Iterator[Allocator]:
    def read(ordinal: int) -> Pool:
        stats = module.memory_stats()
        return _pool("torch", stats["InUse"], stats["Limit"], up_front=True)

    # Any other call of this module would take a card.
    if module.is_initialized():
        yield Allocator("gaudi", "hpu", 1, read)


def _mps(module: Any) -> Iterator[Allocator]:
    def read(ordinal: int) -> Pool:
        return _pool("torch", module.current_allocated_memory(), module.driver_allocated_memory())

    if metal.is_started() and not module._is_in_bad_fork():
        yield Allocator("apple", "mps", 1, read, module.empty_cache)


def _torch_xla(module: Any) -> Iterator[Allocator]:
    core = started_torch_xla()
    # The first use of a device settles whether SPMD is on, and that choice is the user's.
    if core is None or not core._xla_get_spmd_config_is_locked():
        return

    def read(ordinal: int) -> Pool:
        return Pool("torch-xla", int(core._xla_memory_info(f"xla:{ordinal}")["bytes_used"]), 0)

    devices = core._xla_get_runtime_devices()
    platform = _PLATFORMS.get(devices[0].partition(":")[0].lower())
    # SPMD has one virtual device, with no figures of its own.
    if platform and core._xla_get_devices() == devices:
        yield Allocator(*platform, len(devices), read)


def _jax(bridge: Any) -> Iterator[Allocator]:
    # Not backends(), which would start them.
    for name, client in list(bridge._backends.items()):
        if name in _PLATFORMS:
            devices = {jax_ordinal(device): device for device in client.local_devices()}
            yield Allocator(*_PLATFORMS[name], max(devices) + 1, partial(_jax_pool, devices))


def jax_ordinal(device: Any) -> int:
    """JAX can be told to skip some of the visible GPUs, but their hardware ids stay CUDA's ordinals."""
    return int(
        device.local_hardware_id if device.platform == "gpu" else device.client.local_devices().index(device)
    )


def _jax_pool(devices: Mapping[int, Any], ordinal: int) -> Pool | None:
    stats = devices[ordinal].memory_stats() if ordinal in devices else None
    if not stats:
        return None
    held, limit = stats.get("pool_bytes", 0), stats.get("bytes_limit", 0)
    # The allocator rounds its limit down. With preallocation off, the pool grows from nothing.
    return _pool("JAX", stats["bytes_in_use"], held, up_front=held >= 0.99 * limit > 0)


def _cupy(module: Any) -> Iterator[Allocator]:
    # Each method of CuPy's pool first asks CUDA for the current device, which would start it. The pools of
    # the devices are a private field, made on first use, and their counters are on the host.
    pools: dict[int, Any] = {}
    for field in gc.get_referents(module.get_default_memory_pool()):
        if isinstance(field, (tuple, dict)):  # It is a dict in older releases.
            pools = dict(field) if isinstance(field, dict) else dict(enumerate(field))

    def read(ordinal: int) -> Pool | None:
        if ordinal not in used:
            return None
        return _pool("CuPy", pools[ordinal].used_bytes(), pools[ordinal].total_bytes())

    def empty() -> None:
        for ordinal in used:
            with module.cuda.Device(ordinal):
                pools[ordinal].free_all_blocks()

    # Noted now, so that a pool still has figures once it has been emptied.
    if used := [ordinal for ordinal, pool in pools.items() if pool.total_bytes()]:
        yield Allocator("amd" if module.cuda.runtime.is_hip else "nvidia", "cuda", max(used) + 1, read, empty)


_FINDERS: Mapping[str, Callable[[Any], Iterator[Allocator]]] = {
    "torch.cuda": _cuda,
    "torch.xpu": partial(_caching, "intel", "xpu"),
    "torch_npu.npu": partial(_caching, "ascend", "npu"),
    "habana_frameworks.torch.hpu": _hpu,
    "torch.mps": _mps,
    "torch_xla": _torch_xla,
    "jax._src.xla_bridge": _jax,
    "cupy": _cupy,
}
