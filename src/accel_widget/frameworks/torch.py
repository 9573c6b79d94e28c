"""torch: its errors, its classes, and what the doctor asks of it.

torch_build.py says which torch is installed, and each vendor says which builds suit its hardware.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from accel_widget.frameworks import torch_allocator, torch_objects
from accel_widget.frameworks.checking import Build, Check, Hardware, NoDeviceError
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.frameworks.objects import Use
from accel_widget.frameworks.torch_build import (
    INSTALL_PAGE,
    NO_DEVICE,
    WRONG_BUILD,
    WRONG_PLUGIN,
    torch_build,
)
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Advice, set_variable
from accel_widget.text.host import the_kernel

_ERRORS = (
    KnownError(r"DefaultCPUAllocator: (?:can't allocate|not enough) memory", "cpu", "out of memory"),
    KnownError(r"OutOfMemoryError: Allocation on device", None, "out of memory"),
    KnownError(
        r"DataLoader worker \(pid \d+\) is killed by signal: Killed",
        "cpu",
        "maybe out of memory",
        fix="Each worker has a copy of the data set and its own batches, so try a lower `num_workers`.",
    ),
    # cuDNN tries one plan after another, and says this when none has fitted or none is supported.
    KnownError(
        r"(?:GET|FIND) was unable to find an engine|Unable to find a valid cuDNN algorithm",
        "cuda",
        "obscure",
        ("cuda.wheel-overwritten", "cuda.library-shadowed"),
        usual_cause="cuDNN has no method for this convolution's shapes and type, or cannot load its parts.",
        fix="Try a smaller batch, another dtype, or `torch.backends.cudnn.enabled = False`.",
    ),
    KnownError(
        r"cuDNN version [\d.]+ is not compatible with devices with SM < 7\.5",
        "cuda",
        causes=("cuda.wheel-overwritten", "cuda.library-shadowed"),
        usual_cause="cuDNN 9.11 and later do not run on GPUs before Turing, such as the V100 and the P100.",
        fix="Pin a newer GPU, if there is one. Otherwise reinstall torch for CUDA 12.6, with its own cuDNN, "
        f"by the command that {INSTALL_PAGE} gives, and then restart {the_kernel()}.",
    ),
    KnownError(
        r"GPUTooOldForTriton|too old to be supported by the triton GPU compiler",
        "cuda",
        usual_cause="torch.compile needs Triton, which does not run on GPUs before Volta, such as the P100.",
        fix=Advice(
            f"Use a newer GPU, or turn compiling off. Restart {the_kernel()}, and run this first:",
            set_variable("TORCHDYNAMO_DISABLE", "1"),
        ),
    ),
    KnownError(
        r"invalid device ordinal|Invalid device (?:id|ID)\b|[Tt]he device index is out of range"
        r"|Attempting to deserialize object on \w+ device \d+ but"
        r"|device >= 0 && device < num_gpus",
        problem="no such ordinal",
        causes=("rank.past-devices", "mask.changed-after-start", "mask.invalid", "mask.pin-broken"),
    ),
    KnownError(
        r"Torch not compiled with CUDA enabled|not linked with support for cuda",
        "cuda",
        causes=(*WRONG_BUILD, "vendor"),
    ),
    KnownError(r"torch\.cuda\.is_available\(\) is False", "cuda", causes=NO_DEVICE),
    KnownError(
        r"operator torchvision::\w+ does not exist|Could not run 'torchvision::\w+' with arguments from"
        r"|PyTorch and (?:torchvision|TorchAudio) were compiled with different CUDA"
        r"|Couldn't load custom C\+\+ ops|torchaudio.{0,100}undefined symbol"
        r"|Could not load this library: .{0,300}torchaudio",
        causes=("torch.restart-needed", "torch.companion-mismatch"),
        usual_cause="torchvision or torchaudio was built for another torch, or for another CUDA.",
        fix="Install the release that goes with this torch, from the same index, then restart "
        f"{the_kernel()}.",
    ),
    KnownError(r"Duplicate GPU detected : rank", "cuda", causes=("rank.past-devices",)),
    KnownError(r"Cannot re-initialize \w+ in forked subprocess", causes=("fork.runtime-started",)),
    KnownError(r"Compile-time major/minor PyTorch version", causes=WRONG_PLUGIN),
    KnownError(
        r"Failed to load the backend extension", causes=(*WRONG_PLUGIN, "torch.plugin-driver-mismatch")
    ),
    KnownError(
        r"(?:insufficient|out of|unable to allocate|Error while creating) shared memory"
        r"|unable to write to file </torch_|DataLoader worker \(pid \d+\) is killed by signal: Bus error",
        problem="out of shared memory",
    ),
)

FRAMEWORK = Framework(
    _ERRORS,
    torch_allocator.allocator,
    (
        ("torch.nn", "Parameter", partial(torch_objects.open_tensor, use=Use.WEIGHTS)),
        ("torch", "Tensor", torch_objects.open_tensor),
        ("torch", "UntypedStorage", torch_objects.open_storage),
        ("torch.nn", "Module", torch_objects.open_module),
        ("torch.optim", "Optimizer", torch_objects.open_optimizer),
        ("torch._C", "ScriptModule", torch_objects.open_script_module),
    ),
    f"Reinstall it, with any torchvision and torchaudio, by the command that {INSTALL_PAGE} gives, and "
    f"then restart {the_kernel()}.",
)

_CAUSES = ("torch.no-mps", *WRONG_BUILD, "torch.plugin-mismatch", "torch.plugin-not-loaded", *NO_DEVICE)
# With {0} for the type as in cuda, and {1} as in CUDA.
_BY_TYPE = (
    r"Torch not compiled with {1} enabled",
    r"PyTorch was compiled without {1} support",
    r"not linked with support for {0} devices",
    r"torch\.{0}\.\w+ requires {1} support",
    r"Cannot (?:get|initialize) {1} (?:generator )?without ",
    r"Cannot execute \w+\(\) without {1} backend",
    r"{1} device type not an accelerator",
    r"RuntimeError: {1} is not available",
    # Any other operator may only be one that a working backend lacks.
    r"Could not run 'aten::empty(?:\.memory_format|_strided)' with arguments from the '{1}' backend",
    r"module 'torch\._C' has no attribute '_{0}_",
    r"module 'torch' has no attribute '{0}'",
    # torch's own Tensor always has cuda(), so that one is another framework's.
    r"'Tensor' object has no attribute '(?!cuda){0}'",
    r"No module named 'torch\.{0}'",
    r"at start of device string: {0}\b",
    r"Storage device not recognized: {0}\b",
    r"restore data location of \S+ \(tagged with {0}\b",
    r"torch\.{0}\.is_available\(\) is False",
    r"The {1} device module is not registered",
    r"Device '{0}' does not have a corresponding module",
    r"dummy base class (?:_{0}_|{1}Graph)",
)
_FURTHER = {
    "cuda": (
        r"doesn't have NCCL built in",
        r"NVTX functions not installed",
        r"'_NVTXStub' object has no",
        r"KeyError: 'allocated_bytes\.all\.current'",
    ),
    "xpu": (r"doesn't have XCCL built in",),
}
_OF_ANY_TYPE = (
    r"Cannot access accelerator device when none is available|Tried to instantiate dummy base class"
    r"|pin_memory=True requires a CUDA or other accelerator|Backend doesn`t support getNewGenerator"
)
_NO_SUCH_NAME = r"at start of device string: (?:gpu|GPU|CUDA|auto)\b|RuntimeError: Invalid device string: '"


# Each part of torch has its own words for a type of device that it lacks.
# Source: measured, by trying its device calls on the CPU build of torch 2.13.
def backend_errors(types: Iterable[str]) -> Iterator[KnownError]:
    for name in dict.fromkeys(types):
        spellings = [*(words.format(name, name.upper()) for words in _BY_TYPE), *_FURTHER.get(name, ())]
        yield KnownError("|".join(spellings), name, causes=_CAUSES)
    yield KnownError(_OF_ANY_TYPE, causes=_CAUSES)
    yield KnownError(_NO_SUCH_NAME, problem="no such ordinal")


def _installed() -> Build | None:
    torch = torch_build()
    return Build("torch", torch.version, None, next(iter(release(torch.cuda)), None)) if torch else None


def _find_device(torch: Any, hardware: Hardware) -> bool:
    """These calls list GPUs, which any number of processes may do at once."""
    backend = torch.backends.mps if hardware.torch_type == "mps" else getattr(torch, hardware.torch_type)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # torch gives its reason as a warning.
        if not backend.is_available():
            raise NoDeviceError(str(caught[0].message) if caught else "")
    if hardware.platform == "CUDA" and (cudnn := getattr(torch._C, "_cudnn", None)):
        _check_cudnn(cudnn, hardware)
    return True


def _check_cudnn(cudnn: Any, hardware: Hardware) -> None:
    """torch applies these rules only at its first convolution. Source: torch/backends/cudnn/__init__.py"""
    built = tuple(cudnn.getCompileVersion()[:2])
    loaded = tuple(cudnn.getRuntimeVersion()[:2])
    if built[0] != loaded[0] or loaded < built:
        if os.environ.get("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1":
            return
        raise RuntimeError(f"it was built with cuDNN {dotted(built)}, but loads {dotted(loaded)}")
    capabilities = [int(name.removeprefix("sm_")) for name in hardware.architectures]
    if loaded >= (9, 11) and any(capability < 75 for capability in capabilities):
        raise RuntimeError(f"cuDNN version {dotted(loaded)} is not compatible with devices with SM < 7.5")


CHECK = Check("torch", "torch", _installed, find_device=_find_device)
