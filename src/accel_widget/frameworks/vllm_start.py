"""How vLLM's engine fails to start. It runs in a child process, whose error is only printed.

Sources: vllm-project/vllm#20305, #44411 and #27508; vllm-project/vllm-omni#1842.
"""

from __future__ import annotations

import re
import traceback
from typing import NamedTuple

from accel_widget.frameworks.contract import KnownError

_NOT_FREE = (
    r"Free memory on device (?:\w+:(\d{1,4}) )?\([\d.]+/[\d.]+ GiB\) on startup is less than desired "
    r"GPU memory utilization(?: \((\d(?:\.\d{1,20})?),)?"
)
_NO_CACHE = (
    r"No available memory for the cache blocks|larger than the available KV cache memory"
    r"|larger than the maximum number of tokens that can be stored in KV cache"
)
_IN_A_CHILD = r"Engine core initialization failed|Engine process failed to start"
_SHARE, _COUNT = "gpu_memory_utilization", "tensor_parallel_size"
_DEFAULT_SHARE = 0.9

ERRORS = (
    KnownError(f"{_NOT_FREE}|{_NO_CACHE}", problem="out of memory"),
    KnownError(_IN_A_CHILD, causes=("vllm.uuid-mask", "mask.hides-all", "vendor", "torch.driver-too-old")),
)


class Demand(NamedTuple):
    """The engine starts only if this share of each of its devices is free."""

    share: float
    # The positions of those devices among the visible ones.
    ordinals: range
    # False where all that is known is that the child failed.
    is_about_memory: bool
    # True where the share was free, and too small for the model and its cache.
    is_too_small: bool = False


def demand(error: BaseException, text: str) -> Demand | None:
    refusal = re.search(_NOT_FREE, text)
    is_too_small = bool(re.search(_NO_CACHE, text))
    if not (refusal or is_too_small or re.search(_IN_A_CHILD, text)):
        return None
    share, count = _arguments(error)
    ordinals = range(int(refusal[1]), int(refusal[1]) + 1) if refusal and refusal[1] else range(count)
    share = float(refusal[2]) if refusal and refusal[2] else share
    return Demand(share, ordinals, bool(refusal) or is_too_small, is_too_small)


def _arguments(error: BaseException) -> tuple[float, int]:
    """Those of the innermost call that takes them, as LLM() does."""
    share, count = _DEFAULT_SHARE, 1
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # Reading a frame's variables makes a copy that keeps them alive, so no other frame is read.
        if _SHARE in frame.f_code.co_varnames:
            given = frame.f_locals.get(_SHARE)
            devices = frame.f_locals.get(_COUNT)
            share = float(given) if isinstance(given, (int, float)) and 0 < given <= 1 else share
            count = devices if type(devices) is int and devices > 0 else count
    return share, count
