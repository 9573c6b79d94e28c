"""vLLM, from its metadata alone: importing it can start a runtime.

Its engine starts in a child process, whose error is only printed.
Sources: vllm-project/vllm#20305, #44411 and #27508; vllm-project/vllm-omni#1842.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from accel_widget.frameworks.checking import Build, Check, Setup
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Advice, pip, set_variable, then_restart
from accel_widget.text.host import the_kernel

_MASK = "CUDA_VISIBLE_DEVICES"
# The releases that read the mask's entries as numbers. Source: vllm-project/vllm#6582, #20939 and #41848.
_NUMBERS_ONLY = (0, 5), (0, 20)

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

START_ERRORS = (
    KnownError(f"{_NOT_FREE}|{_NO_CACHE}", problem="out of memory"),
    KnownError(_IN_A_CHILD, causes=("vllm.uuid-mask", "mask.hides-all", "vendor", "torch.driver-too-old")),
)


def _installed() -> Build | None:
    if not (found := packages.providers("vllm")):
        return None
    version = found[0].version
    return Build("vllm", version, () if re.search(r"[+.]cpu$", version) else None, None, found)


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    oldest, newest = _NUMBERS_ONLY
    gpus = setup.on("CUDA")
    has_uuid = setup.environ.get(_MASK, "").startswith(("GPU-", "MIG-"))
    if (
        gpus
        and has_uuid
        and build.platforms is None
        and oldest <= packages.release(build.version)[:2] <= newest
    ):
        if re.fullmatch(r"[\d,]+", gpus.plain_mask.get(_MASK) or ""):
            lines = (set_variable(name, value or "") for name, value in gpus.plain_mask.items())
            fix = Advice(f"Restart {the_kernel()}, and first name the same GPUs by number:", *lines)
        else:
            goal = "These devices have no safe numbers. Upgrade vLLM, which may replace torch"
            fix = then_restart(goal, pip("install", "-U", "vllm"))
        message = f"{_MASK} names its devices by UUID, on which vLLM {build.version} crashes as it starts."
        yield Finding("vllm.uuid-mask", "warning", message, fix)
    pins = re.findall(r"^torch *\(?== *([\d.]*\d)", "\n".join(build.providers[0].requirements), re.M)
    have = packages.release(setup.torch.version)[:2] if setup.torch else ()
    if pins and have and setup.torch and have not in [packages.release(pin)[:2] for pin in pins]:
        yield Finding(
            "vllm.torch-mismatch",
            "warning",
            f"vLLM {build.version} is compiled against torch {pins[0]}, but torch is {setup.torch.version}.",
            then_restart(
                "Let it replace torch with the version that it needs",
                pip("install", f"vllm=={build.version}"),
            ),
        )
    for hardware in setup.unserved(build)[:1]:
        yield Finding(
            "vllm.cpu-build",
            "warning",
            f"vLLM {build.version} is a CPU build, so it cannot use this machine's {hardware.noun}.",
            f"Install the build for them that https://docs.vllm.ai describes, then restart {the_kernel()}.",
        )


FRAMEWORK = Framework(
    (
        KnownError(
            r"invalid literal for int\(\) with base 10: '(?:GPU|MIG)-[0-9a-f]{8}",
            causes=("vllm.uuid-mask",),
        ),
        KnownError(r"vllm[/\\]\w+\.abi3\.so: undefined symbol", causes=("vllm.torch-mismatch",)),
    )
)
CHECK = Check("vllm", "vLLM", _installed, _findings)


class Demand(NamedTuple):
    """The engine starts only if this share of each of its devices is free."""

    share: float
    # The positions of those devices among the visible ones.
    ordinals: range
    # False where all that is known is that the child failed.
    is_about_memory: bool
    # True where the share was free, and too small for the model and its cache.
    is_too_small: bool = False


def demand_of(error: BaseException, text: str) -> Demand | None:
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
