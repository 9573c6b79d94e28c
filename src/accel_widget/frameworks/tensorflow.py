"""TensorFlow: which build is installed, whether it finds a GPU, its pools and its errors."""

from __future__ import annotations

import os
import platform as host
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from accel_widget import system
from accel_widget.frameworks import checking, cuda_libraries
from accel_widget.frameworks.checking import Build, Check, Hardware, Setup
from accel_widget.frameworks.contract import Allocator, Counters, Framework, KnownError, Pool, pool
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, pip, then_restart
from accel_widget.text.host import the_kernel

_BUILDS = {"CUDA": "is_cuda_build", "ROCM": "is_rocm_build"}
# Not tensorflow-intel, -macos and -cpu-aws, which the plain one installs on Windows, macOS and Arm.
_DISTRIBUTIONS = r"tensorflow(-(cpu|gpu|rocm|tpu))?|tf-nightly(-cpu)?"
_PLUGINS = {"tensorflow-metal": "MPS", "intel-extension-for-tensorflow": "XPU"}
_DRIVER_WORKS = "CUDA itself finds them"
_NO_ROOM = r"(?:OOM when allocating tensor|Out of memory while trying to allocate \d)"
_ON_THE_HOST = r".{0,300}?(?:device:CPU:\d+ by allocator|with allocator \w*cpu\b)"
_INSTALL_PAGE = "https://www.tensorflow.org/install/pip"


def _context() -> Any:
    """The calls in tf.config would make it, and start it."""
    module = sys.modules.get("tensorflow.python.eager.context")
    return module.context_safe() if module else None


def _allocator(platform: str | None, *, is_sized: bool = True) -> Allocator | None:
    """TensorFlow tells the size of a pool that is taken whole, and not that of one that grows."""
    context = _context() if platform in _BUILDS else None
    if context is None or not context._initialized:
        return None
    if not sys.modules["tensorflow.python.platform.build_info"].build_info.get(_BUILDS[platform or ""]):
        return None
    gpus = context.get_visible_devices("GPU")
    if not gpus or _grows(context, gpus) == is_sized:
        return None
    # The numbers differ where a GPU has been split into logical devices, or passed over as too old.
    if len(gpus) != len(limits := _limits(context)):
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
        if not is_sized:
            return pool("TensorFlow", stats["current"], 0, Counters(stats["peak"]))._replace(is_sized=False)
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


def _installed() -> Build | None:
    found = packages.providers(_DISTRIBUTIONS) or packages.providers("tensorflow-macos|intel-tensorflow")
    if not found:
        return None
    # Of several, the one that was installed last has written this.
    info = system.text(found[0].metadata.parent / "tensorflow/python/platform/build_info.py")
    platforms = [platform for platform, key in _BUILDS.items() if re.search(rf"{key}\W+True", info or "")]
    cuda = None
    if "CUDA" in platforms:
        stated = re.search(r"cuda_version\W+(\d\d)\.", info or "")
        cuda = int(stated[1]) if stated else next(filter(None, map(cuda_libraries.needed_by, found)), None)
    platforms += [_PLUGINS[plugin.name] for plugin in packages.matching("|".join(_PLUGINS))]
    if any(p.name == "tensorflow-tpu" for p in found) or (cuda and packages.folders("libtpu")):
        platforms.append("TPU")
    has_other_plugin = not platforms and (found[0].metadata.parent / "tensorflow-plugins").is_dir()
    is_known = info is not None and not has_other_plugin
    return Build(found[0].name, found[0].version, tuple(platforms) if is_known else None, cuda, found)


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    unserved = [
        (hardware, fix) for hardware in setup.unserved(build) if (fix := _fix(build, hardware, setup))
    ]
    if unserved and len(build.providers) > 1:
        message = f"{checking.overwriting(build)} What is left cannot use the {unserved[0][0].noun}."
        yield Finding("tensorflow.packages-clash", "warning", message, unserved[0][1])
    elif unserved:
        hardware, fix = unserved[0]
        message = f"{build.distribution} {build.version} is not built for this machine's {hardware.noun}."
        yield Finding("tensorflow.cpu-build", "warning", message, fix)
    if driver := checking.outdates(build, setup):
        yield Finding(
            "tensorflow.driver-too-old",
            "warning",
            f"TensorFlow {build.version} is built for CUDA {build.cuda}, but the driver ends at "
            f"CUDA {driver}.",
            f"Have the driver updated, or install an older TensorFlow that is built for CUDA {driver}.",
        )


def _fix(build: Build, hardware: Hardware, setup: Setup) -> Message | None:
    """How to get a build for this hardware. None where there is none, or where it is as well to have none."""
    remove, _ = checking.replace_with(build, "tensorflow")
    match hardware.platform:
        case "CUDA" if sys.platform == "win32":
            return f"After 2.10, TensorFlow uses a GPU on Windows only in WSL2: see {_INSTALL_PAGE}"
        case "CUDA" if host.machine() != "x86_64":
            return "PyPI has GPU builds for x86-64 only. Use NVIDIA's TensorFlow container."
        case "CUDA":
            # Each release from 2.15 to 2.22 is built for CUDA 12.
            cuda = 12 if (2, 15) <= packages.release(build.version)[:2] <= (2, 22) else None
            return cuda_libraries.install_fix(_with_cuda(build), cuda, setup, remove)
        case "ROCM":
            return Advice("Remove it, and install AMD's tensorflow-rocm for your ROCm instead:", remove)
        case "MPS":
            return "Install tensorflow-metal, with a release of TensorFlow that its page on PyPI lists."
        case "XPU":
            return "Install Intel's extension: https://github.com/intel/intel-extension-for-tensorflow"
    return None  # On a TPU, the CPU build keeps TensorFlow from taking the chips from JAX and torch.


def _with_cuda(build: Build) -> str:
    has_extra = packages.release(build.version) >= (2, 14) and "dev" not in build.version
    return f"tensorflow[and-cuda]=={checking.public(build.version)}" if has_extra else "tensorflow[and-cuda]"


def _find_device(tensorflow: Any, hardware: Hardware) -> bool | None:
    """Physical devices are only described. The first operation would make the contexts and the pools."""
    if hardware.platform not in _BUILDS:
        return None
    found = bool(tensorflow.config.list_physical_devices("GPU"))
    # It can give up without a word, which would leave the driver under suspicion.
    if not found and hardware.platform == "CUDA" and cuda_libraries.has_device():
        print(_DRIVER_WORKS, file=sys.stderr)
    return found


def _reason(printed: Sequence[str]) -> str:
    text = "\n".join(printed)
    if said := re.search(r"(failed call to (?:cu|hip)Init.*|Ignoring visible gpu device.*)", text):
        return said[1]
    # It does without TensorRT and NVML.
    missing = re.findall(r"Could not load dynamic library '(?!libnvinfer|libnvidia-ml)([^']+)'", text)
    if missing:
        return f"it cannot load {', '.join(dict.fromkeys(missing))}"
    if "Cannot dlopen some GPU libraries" in text:
        return "it cannot dlopen some GPU libraries"
    return f"{_DRIVER_WORKS}, so it may lack libcudart or another library" if _DRIVER_WORKS in text else ""


def _has_fallen_back() -> bool:
    listed = getattr(_context(), "_physical_devices", None)
    return bool(listed) and all(device.device_type == "CPU" for device in listed or ())


def _failed_start(build: Build, setup: Setup) -> Iterator[Finding]:
    """It lists a GPU without libdevice, and fails when it first compiles (tensorflow/tensorflow#58681)."""
    if build.cuda is None or "tensorflow" not in sys.modules:
        return
    fix: Message = (
        f"Restart {the_kernel()}, and first set XLA_FLAGS to --xla_gpu_cuda_data_dir=DIR, where DIR has nvvm."
    )
    if build.cuda == 12 and not packages.matching("nvidia-cuda-nvcc-cu12"):
        fix = then_restart("Install the wheel that has it", pip("install", "nvidia-cuda-nvcc-cu12"))
    message = "TensorFlow cannot find libdevice, the part of CUDA's toolkit with which it compiles for a GPU."
    yield Finding("tensorflow.no-libdevice", "error", message, fix)


def _libraries_fix(build: Build, setup: Setup) -> Message | None:
    return cuda_libraries.install_fix(_with_cuda(build), build.cuda, setup) if build.cuda else None


FRAMEWORK = Framework(
    (
        KnownError(f"{_NO_ROOM}{_ON_THE_HOST}", "cpu", "out of memory"),
        KnownError(
            f"{_NO_ROOM}(?!{_ON_THE_HOST})"
            r"|device:GPU:\d+\}\} failed to allocate memory|on GPU:\d+ failed\. Status: out of memory",
            problem="out of memory",
            usual_cause="TensorFlow keeps to the pool that it took at its start, or to a `memory_limit`.",
        ),
        KnownError(
            r"to \S+device:GPU:\d+ .{0,200}?Dst tensor is not initialized", None, "maybe out of memory"
        ),
        KnownError(
            r"Could not satisfy device specification '\S*GPU|device:GPU:\d+ unknown device"
            r"|was explicitly assigned to /device:GPU:\d+ but available devices"
            r"|No matching devices found for '\S*GPU:"
            # What Colab's own notebooks raise when TensorFlow lists none.
            r"|SystemError: GPU device not found",
            causes=(
                *("tensorflow.packages-clash", "tensorflow.cpu-build", "tensorflow.driver-too-old"),
                *("mask.hides-all", "vendor", "framework.started-on-cpu"),
            ),
        ),
        KnownError(r"libdevice not found at", "cuda", causes=("tensorflow.no-libdevice",)),
        KnownError(
            r"(?:cuda[GS]etDevice\(\)|implicit initialization)(?: on GPU:\d+)? failed\. Status: ",
            "cuda",
            causes=("tensorflow.driver-too-old", "vendor"),
        ),
        KnownError(
            r"Failed to get convolution algorithm|Blas \w+ launch failed"
            r"|No algorithm worked!|Attempting to perform BLAS operation using StreamExecutor without BLAS",
            "cuda",
            "obscure",
        ),
        KnownError(r"device:GPU:\d+\}\} JIT compilation failed", "cuda"),
    ),
    _allocator,
    unsized_allocator=partial(_allocator, is_sized=False),
)
CHECK = Check(
    "tensorflow",
    "TensorFlow",
    _installed,
    _findings,
    _find_device,
    _reason,
    # It names a missing library only when asked to. And its import loads any libtpu, which takes the chips.
    {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1", "TPU_LIBRARY_PATH": os.devnull},
    own_faults=r"Ignoring visible gpu device|it cannot (?:load|dlopen)",
    calls_out=True,
    starts_on_import=True,
    libraries_fix=_libraries_fix,
    has_fallen_back=_has_fallen_back,
    failed_start=_failed_start,
)
