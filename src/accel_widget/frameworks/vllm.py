"""vLLM, from its metadata alone: importing it can start a runtime."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accel_widget.frameworks.checking import Build, Check, Setup
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Advice, pip, set_variable, then_restart
from accel_widget.text.host import the_kernel

_MASK = "CUDA_VISIBLE_DEVICES"
# The releases that read the mask's entries as numbers. Source: vllm-project/vllm#6582, #20939 and #41848.
_NUMBERS_ONLY = (0, 5), (0, 20)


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
