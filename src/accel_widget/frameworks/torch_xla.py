"""torch-xla: which device it will use, by the rules of pytorch/xla 2.1 to 2.9, and whether it has started.

It is never imported to find out: on a TPU host, that calls the cloud's metadata service.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from accel_widget import log
from accel_widget.frameworks.contract import (
    Allocator,
    Counters,
    Framework,
    KnownError,
    Pool,
    TorchPlugin,
    pool,
)
from accel_widget.frameworks.objects import attributes
from accel_widget.frameworks.torch_build import WRONG_BUILD, WRONG_PLUGIN, torch_build
from accel_widget.model import Finding
from accel_widget.system import descriptors, packages
from accel_widget.text.advice import Advice, Message, pip, set_variable, then_restart
from accel_widget.text.host import this_kernel
from accel_widget.text.outside import outside, quoted

if TYPE_CHECKING:
    from importlib.metadata import Distribution

DEVICE, GPU_COUNT, CPU_COUNT = "PJRT_DEVICE", "GPU_NUM_DEVICES", "CPU_NUM_DEVICES"
_GPU_TYPES = ("CUDA", "ROCM")
_MEANING = {"GPU": "CUDA", "TPU_C_API": "TPU", "TPU_LEGACY": "TPU"}
# What PJRT_DEVICE may be in every release of torch-xla. Source: pytorch/xla 2.1 to 2.9.
PJRT_ALWAYS = ("CPU", "TPU", "NEURON", "XPU")
# What it may be besides those, by release.
PJRT_FURTHER: dict[tuple[int, ...], tuple[str, ...]] = {
    (2, 1): ("GPU", "TPU_C_API", "TPU_LEGACY"),
    (2, 2): ("CUDA", "ROCM", "GPU", "TPU_C_API"),
    **{(2, minor): ("CUDA",) for minor in range(3, 9)},
    (2, 9): (),
}
# After a failed start, the question aborts the process on 2.8, and so it may on the nightlies of 2.9.
# 2.1 has no such call.
_SAFE_TO_ASK = r"2\.[2-7]\..*|2\.9\.\d+"
# Source: measured. 2.9.0 runs on torch 2.9.1, where 2.8.1 fails with an undefined symbol.
XLA_PLUGIN = TorchPlugin("torch-xla", "torch_xla", "xla", (2, 9))
# Those on which XLA's runtime reports its memory.
PLATFORMS_WITH_FIGURES = ("CUDA", "ROCM", "TPU", "NEURON")
_NODES = {"TPU": r"/dev/(accel|vfio/)\d+", "NEURON": r"/dev/neuron\d+"}
_REJECTED = r"No PjRtPlugin registered for|Unknown PJRT_DEVICE|PJRT_DEVICE is not set"
_MOST_CAUSES = 10
_RESTART = f"after a restart if {this_kernel()} has used an XLA device"


class XlaBuild(NamedTuple):
    version: str
    libtpu: bool = False
    libneuronxla: bool = False
    # Whether it has XLA's CUDA backend, built in or as a plugin. None: its metadata does not say.
    cuda: bool | None = None
    # The values of PJRT_DEVICE that installed plugins add.
    plugins: tuple[str, ...] = ()
    # The type of GPU that torch.cuda finds in the torch beside it: CUDA or ROCM.
    torch_gpu: str | None = None

    @property
    def release(self) -> tuple[int, ...]:
        return packages.release(self.version)[:2]


class XlaDevice(NamedTuple):
    """`device_type` is spelled as `Vendor.platform` is, so GPU reads as CUDA."""

    device_type: str | None = None
    findings: tuple[Finding, ...] = ()


def installed() -> XlaBuild | None:
    # Metadata is slow to search.
    found = packages.distribution("torch-xla") if packages.module_spec("torch_xla") else None
    if found is None or (version := packages.version("torch-xla")) is None:
        return None
    from importlib.metadata import entry_points

    plugins: tuple[str, ...] = ()
    with log.suppress(OSError, ValueError, TypeError):  # Any package's broken entry_points.txt.
        plugins = tuple(sorted({entry.name.upper() for entry in entry_points(group="torch_xla.plugins")}))
    torch_gpu = None
    if (torch := torch_build()) and (torch.hip or torch.cuda):
        torch_gpu = "ROCM" if torch.hip else "CUDA"
    return XlaBuild(
        version,
        libtpu=os.path.isfile(str(found.locate_file("torch_xla/lib/libtpu.so")))
        or any(map(packages.distribution, ("libtpu", "libtpu-nightly"))),
        libneuronxla=packages.distribution("libneuronxla") is not None,
        cuda="CUDA" in plugins or _built_with_cuda(found, version),
        plugins=plugins,
        torch_gpu=torch_gpu,
    )


def _built_with_cuda(found: Distribution, version: str) -> bool | None:
    """The CUDA wheels share the standard wheel's name and version, but are installed by their address."""
    try:
        origin = found.read_text("direct_url.json")
    except (OSError, ValueError):
        log.swallowed()
        return None
    if re.search(r"/cuda/|\+cu", f"{origin} {version}"):
        return True
    return False if origin is None and "+" not in version else None


def read(environ: Mapping[str, str], installed: XlaBuild | None, visible: Mapping[str, int]) -> XlaDevice:
    """`visible` counts the visible devices by `Vendor.platform`. Once it runs, its own answer counts."""
    if installed is None:
        return XlaDevice()
    chosen = _chosen(environ, installed, visible)
    # Asked by another thread, the runtime could wait for its own start with Python's lock held.
    if threading.current_thread() is threading.main_thread():
        running = [platform.upper() for platform in started_platforms() - {"none"}]
        if len(running) == 1:
            return chosen._replace(device_type=_MEANING.get(running[0], running[0]))
    if not has_tried_to_start():
        return chosen
    # It failed, or cannot be asked. Only a device that it has open shows what it runs on.
    is_borne_out = chosen.device_type in _NODES and descriptors.own_nodes(_NODES[chosen.device_type])
    return chosen if is_borne_out else chosen._replace(device_type=None)


def _chosen(environ: Mapping[str, str], installed: XlaBuild, visible: Mapping[str, int]) -> XlaDevice:
    """What it would use if it started now."""
    release, value = installed.release, environ.get(DEVICE)
    if value is None and environ.get("PJRT_SELECT_DEFAULT_DEVICE") != "0" and release >= min(PJRT_FURTHER):
        value = _default(environ, installed, visible)
    meaning = _MEANING.get(value or "", value or None)
    if release not in PJRT_FURTHER:
        return XlaDevice(meaning)
    if value not in (*PJRT_ALWAYS, *PJRT_FURTHER[release], *installed.plugins):
        return XlaDevice(None, (_rejected(value, installed),))
    if meaning == "CUDA" and installed.cuda is False:
        return XlaDevice(None, (_no_cuda(value if DEVICE in environ else None, installed),))
    return XlaDevice(meaning, tuple(_doubts(environ, installed, visible, meaning)))


def follow_pin(environ: Mapping[str, str], platform: str | None, count: int) -> dict[str, str | None]:
    """What else a pin of `count` devices must write. Setting the count anew would change the default."""
    other_maker = environ.get(DEVICE) in _GPU_TYPES and environ[DEVICE] != platform
    if platform not in _GPU_TYPES or GPU_COUNT not in environ or other_maker:
        return {}
    return {GPU_COUNT: str(count)}


def _default(environ: Mapping[str, str], installed: XlaBuild, visible: Mapping[str, int]) -> str:
    release = installed.release
    if visible.get("TPU") and (installed.libtpu or "TPU_LIBRARY_PATH" in environ):
        return "TPU"
    if release < (2, 9) and (_gpu_count(environ) or 0) > 0:
        return "GPU" if release == (2, 1) else "CUDA"
    if (2, 3) <= release < (2, 9) and visible.get(installed.torch_gpu or ""):
        return "CUDA"
    return "NEURON" if release >= (2, 5) and installed.libneuronxla else "CPU"


def _gpu_count(environ: Mapping[str, str]) -> int | None:
    with log.suppress(KeyError, ValueError):
        return int(environ[GPU_COUNT])
    return None


def _rejected(value: str | None, installed: XlaBuild) -> Finding:
    name, further = f"torch-xla {installed.version}", PJRT_FURTHER[installed.release]
    accepted = list(dict.fromkeys([*PJRT_ALWAYS, *further, *installed.plugins]))
    tidy = (value or "").strip().upper()
    gpu = next((spelling for spelling in ("CUDA", "GPU") if spelling in accepted), None)
    right = tidy if tidy in accepted else None
    if tidy in ("GPU", "CUDA"):
        right = gpu
    if value == "GPU" and right:
        message = f"{DEVICE}=GPU is the old spelling of CUDA, which {name} rejects."
        return Finding("xla.old-gpu-spelling", "error", message, _set(DEVICE, "CUDA"))
    message = f"{name} rejects {DEVICE}={quoted(value)}."
    named = (word if word in (*PJRT_ALWAYS, *further) else outside(word) for word in accepted)
    fix: Message = f"Set {DEVICE} to one of {', '.join(named)}, {_RESTART}."
    if value is None:
        message = f"{name} has no device: {DEVICE} is unset, and PJRT_SELECT_DEFAULT_DEVICE=0."
    elif right:
        fix = _set(DEVICE, right)
    elif tidy in ("GPU", *_GPU_TYPES):
        message = f"{name} has no backend for {DEVICE}={quoted(value)}."
        fix = _set(DEVICE, "CPU").after("Use the GPU through torch's own 'cuda' device.")
    return Finding("xla.device-rejected", "error", message, fix)


def _no_cuda(value: str | None, installed: XlaBuild) -> Finding:
    asks = f"{DEVICE}={outside(value)} needs it" if value else "it will choose CUDA here"
    spelling = ", as PJRT_DEVICE=CUDA" if value == "GPU" and installed.release > (2, 1) else ""
    return Finding(
        "xla.no-cuda-build",
        "warning",
        f"The standard wheel of torch-xla {installed.version} has no CUDA backend, but {asks}.",
        Advice(
            f"Use a CUDA build of it{spelling}, or use torch's own 'cuda' device and run:",
            set_variable(DEVICE, "CPU"),
        ),
    )


def _doubts(
    environ: Mapping[str, str], installed: XlaBuild, visible: Mapping[str, int], device_type: str | None
) -> Iterator[Finding]:
    """What is amiss with a device type that this release accepts."""
    name = f"torch-xla {installed.version}"
    release = installed.release
    value = environ.get(DEVICE)
    if value == "GPU" and release == (2, 2):
        message = f"{DEVICE}=GPU is the old spelling of CUDA, which {name} deprecates."
        yield Finding("xla.old-gpu-spelling", "warning", message, _set(DEVICE, "CUDA"))
    if device_type == "CUDA" and release == (2, 8):
        message = f"{name} deprecates its CUDA device, and 2.9 has none."
        yield Finding("xla.device-deprecated", "warning", message, "Move to torch's own 'cuda' device.")
    if value is None and device_type != "TPU" and visible.get("TPU"):
        message = f"{name} will choose {device_type} over the TPU, because libtpu is not installed."
        command = pip("install", f"torch-xla[tpu]=={installed.version.partition('+')[0]}")
        fix = then_restart("Install it", command)
        yield Finding("xla.no-libtpu", "warning", message, fix)
    # It is read with atoi, so 2x is 2.
    if device_type == "CPU" and not re.match(r"\s*\+?0*[1-9]", environ.get(CPU_COUNT, "1"), re.ASCII):
        message = (
            f"{CPU_COUNT}={quoted(environ[CPU_COUNT])} leaves {name} no device, which crashes the kernel."
        )
        yield Finding("xla.cpu-count", "error", message, _set(CPU_COUNT, "1"))
    if GPU_COUNT not in environ or release >= (2, 9):
        return
    # Beside an NVIDIA card, an AMD processor's graphics is not one of them.
    seen = visible.get(device_type or "") or visible.get("CUDA") or visible.get("ROCM", 0)
    count = _gpu_count(environ)
    # With no PJRT_DEVICE, the choice of a default fails on a count that is not a number.
    parsed = device_type in _GPU_TYPES or (value is None and device_type != "TPU" and count is None)
    if parsed and count != seen:
        yield Finding(
            "xla.gpu-count",
            "info" if count is not None and 0 < count < seen else "warning",
            f"{GPU_COUNT}={quoted(environ[GPU_COUNT])} is how many GPUs {name} spawns processes for, "
            f"but the number visible is {seen}.",
            Advice("Set it to that number:", set_variable(GPU_COUNT, seen)),
        )


def _set(variable: str, value: str) -> Advice:
    return Advice(f"Run this, {_RESTART}:", set_variable(variable, value))


def _started() -> Any:
    """torch-xla's native module, if it has started and is of a version that can be asked. Else None."""
    if not (names := attributes(sys.modules.get("torch_xla"))):
        return None
    with log.suppress(AttributeError, KeyError, TypeError, RuntimeError):  # Half imported, or a namesake.
        if re.fullmatch(_SAFE_TO_ASK, names["__version__"]) and names["_XLAC"]._xla_runtime_is_initialized():
            return names["_XLAC"]
    return None


def has_tried_to_start() -> bool:
    """Safe on any release and in any thread, since it does not ask the runtime."""
    if (native := attributes(sys.modules.get("torch_xla")).get("_XLAC")) is None:
        return False
    with log.suppress(AttributeError, TypeError, RuntimeError):
        # The first use of a device settles whether SPMD is on, even if it then fails.
        if native._xla_get_spmd_config_is_locked():
            return True
    # A failure to list the devices leaves no such trace.
    return last_error_says(_REJECTED)


def last_error_says(pattern: str) -> bool:
    """Whether a RuntimeError with these words ended the last failed cell, or caused what did."""
    error = getattr(sys, "last_value", None)
    for _ in range(_MOST_CAUSES):
        if not isinstance(error, BaseException):
            break
        if type(error) is RuntimeError and re.search(pattern, str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def started_platforms() -> set[str]:
    if (native := _started()) is not None:
        with log.suppress(AttributeError, TypeError, RuntimeError):
            devices = native._xla_get_runtime_devices()
            return {device.partition(":")[0].lower() for device in devices} or {"none"}
    return set()


def _allocator(platform: str | None) -> Allocator | None:
    core = _started() if platform in PLATFORMS_WITH_FIGURES else None
    # The first use of a device settles whether SPMD is on, and that choice is the user's.
    if core is None or not core._xla_get_spmd_config_is_locked():
        return None

    def read(ordinal: int) -> Pool:
        stats = core._xla_memory_info(f"xla:{ordinal}")
        return pool("torch-xla", stats["bytes_used"], 0, Counters(stats.get("peak_bytes_used")))

    devices = core._xla_get_runtime_devices()
    # SPMD has one virtual device, with no figures of its own.
    is_there = devices[0].partition(":")[0].upper() == platform and core._xla_get_devices() == devices
    return Allocator(len(devices), read) if is_there else None


FRAMEWORK = Framework(
    (
        KnownError(
            r"No module named 'torch_xla'|not linked with support for xla", "xla", causes=WRONG_BUILD[:-1]
        ),
        KnownError(r"_XLAC.{0,300}undefined symbol", causes=WRONG_PLUGIN),
        KnownError(
            r"No PjRtPlugin registered for|Unknown PJRT_DEVICE|PJRT_DEVICE is not set",
            causes=("xla.old-gpu-spelling", "xla.device-rejected", "xla.no-cuda-build"),
        ),
    ),
    _allocator,
)
