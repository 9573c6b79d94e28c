"""A module for each framework: what is installed, its memory figures and its errors.

Nothing here imports a framework or starts one, but for a check's `find_device`, which runs in a throwaway
process. To add one, write a module with a FRAMEWORK, a CHECK or both, and list it.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

from accel_widget.frameworks.contract import Framework

if TYPE_CHECKING:
    from accel_widget.frameworks.checking import Check

# Every snapshot loads the module of JAX, so its check stands apart.
_MODULES = (
    "torch",
    "torch_xla",
    "torch_tpu",
    "jax",
    "jax_check",
    "cupy",
    "numpy",
    "pyarrow",
    "tensorflow",
    "onnxruntime",
    "dpctl",
    "vllm",
    "bitsandbytes",
    "trainers",
    "cuda_libraries",
)


@functools.cache
def all_frameworks() -> dict[str, Framework]:
    return _defined("FRAMEWORK")


def loaded_frameworks() -> dict[str, Framework]:
    """For the reader thread. Empty until `all_frameworks` has been called, which imports them all."""
    return all_frameworks() if all_frameworks.cache_info().currsize else {}


@functools.cache
def all_checks() -> dict[str, Check]:
    """By the name under which the framework is imported."""
    return {check.module: check for check in _defined("CHECK").values()}


def _defined(constant: str) -> dict[str, Any]:
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in _MODULES}
    return {name: getattr(module, constant) for name, module in modules.items() if hasattr(module, constant)}
