"""CuPy: which is installed, its pools, its arrays and its errors.

The kernel calls into CUDA only to empty a pool.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Iterator
from typing import Any

from accel_widget.frameworks import checking, cuda_libraries
from accel_widget.frameworks.checking import Build, Check, Hardware, Setup
from accel_widget.frameworks.contract import Allocator, Framework, KnownError, Pool, pool
from accel_widget.frameworks.objects import Block, Contents, is_a, loaded_class
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Message, pip, then_restart
from accel_widget.text.host import the_kernel

# The class, written in Cython, that has a CuPy array's fields.
CUPY_ARRAY = ("cupy._core.core", "_ndarray_base")
_DISTRIBUTIONS = r"cupy(-cuda\d+x?|-rocm[\d-]+)?|amd-cupy"
# The versions of CUDA for which there is a wheel.
_WHEELS = (11, 12, 13)
_INSTALL_PAGE = "https://docs.cupy.dev/en/stable/install.html"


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


def _installed() -> Build | None:
    if not (found := packages.providers(_DISTRIBUTIONS)):
        return None
    name, version, _ = found[0]
    if len(found) > 1 or name == "cupy":  # conda's builds and those from source have the plain name.
        return Build(name, version, ("CUDA", "ROCM"), None, found)
    cuda = re.search(r"cuda(\d\d)", name)
    return Build(name, version, ("CUDA" if cuda else "ROCM",), int(cuda[1]) if cuda else None, found)


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    gpus = setup.on("CUDA") or setup.on("ROCM")
    if gpus is None:
        return
    if len(build.providers) > 1:
        yield Finding("cupy.packages-clash", "warning", checking.overwriting(build), _replace(build, setup))
    elif setup.unserved(build):
        message = f"{build.distribution} is built for another maker's GPUs, and not for the {gpus.noun}."
        yield Finding("cupy.wrong-vendor", "warning", message, _replace(build, setup))
    elif driver := checking.outdates(build, setup):
        message = (
            f"{build.distribution} is built for CUDA {build.cuda}, but the driver ends at CUDA {driver}."
        )
        yield Finding("cupy.driver-too-old", "warning", message, _replace(build, setup))


def _replace(build: Build, setup: Setup) -> Message:
    """Best is the wheel for torch's CUDA, whose libraries it can share."""
    gpus = setup.on("CUDA")
    fitting = [major for major in _WHEELS if gpus and gpus.toolkit and major <= gpus.toolkit]
    if not fitting:
        remove, _ = checking.replace_with(build, "cupy")
        return then_restart(f"Remove it, install the one that {_INSTALL_PAGE} names", remove)
    torch = packages.release(setup.torch.cuda)[:1] if setup.torch else ()
    had = [major for major in fitting if any(f"cuda{major}" in package.name for package in build.providers)]
    major = max([major for major in torch if major in fitting] or had or fitting)
    goal = f"Keep only the build for CUDA {major}"
    return then_restart(goal, *checking.replace_with(build, f"cupy-cuda{major}x"))


def _find_device(cupy: Any, hardware: Hardware) -> bool:
    found = cupy.cuda.runtime.getDeviceCount() > 0
    if found and hardware.platform == "CUDA":
        cupy.cuda.nvrtc.getVersion()  # It compiles every kernel with this, but loads it only for the first.
    return bool(found)


def _libraries_fix(build: Build, setup: Setup) -> Message | None:
    if build.cuda is None:
        return None
    # The extra has no cuDNN and no NCCL, so it overwrites nothing of another CUDA's.
    if packages.release(build.version) >= (14,):
        install = pip("install", f"{build.distribution}[ctk]=={build.version}")
        return then_restart("Install its CUDA libraries", install)
    return f"Install the CUDA {build.cuda} toolkit as {_INSTALL_PAGE} describes, then restart {the_kernel()}."


_WRONG_BUILD = ("cupy.packages-clash", "cupy.wrong-vendor", "cupy.driver-too-old")

FRAMEWORK = Framework(
    (
        KnownError(
            r"OutOfMemoryError: Out of memory allocating",
            "cuda",
            "out of memory",
            usual_cause="CuPy keeps to any limit from CUPY_GPU_MEMORY_LIMIT or its pool's `set_limit()`.",
        ),
        KnownError(
            r"CUDARuntimeError: (?:cuda|hip)Error(?:InsufficientDriver|NoDevice)",
            "cuda",
            causes=("mask.hides-all", *_WRONG_BUILD, "vendor", "mask.invalid"),
        ),
        KnownError(
            r"Failed to import CuPy|CuPy failed to load|Failure finding \"libnvrtc"
            r"|Failed to auto-detect CUDA root directory",
            "cuda",
            causes=(*_WRONG_BUILD, "vendor", *cuda_libraries.CAUSES),
        ),
    ),
    _allocator,
    ((*CUPY_ARRAY, _open_array),),
    # Its counts are plain fields, or sums under a lock that waits without Python's (cupy/cuda/memory.pyx).
    live_allocator=_allocator,
)
CHECK = Check(
    "cupy",
    "CuPy",
    _installed,
    _findings,
    _find_device,
    starts_on_import=True,
    runs_on_cpu=False,
    libraries_fix=_libraries_fix,
)
