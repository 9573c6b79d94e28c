"""What the doctor asks of torch. Which hardware a build suits is each vendor's to say."""

from __future__ import annotations

import os
import warnings
from typing import Any

from accel_widget.frameworks.checking import Build, Check, Hardware, NoDeviceError
from accel_widget.frameworks.torch_build import torch_build
from accel_widget.system.packages import dotted, release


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
