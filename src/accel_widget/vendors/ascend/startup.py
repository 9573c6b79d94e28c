"""Why CANN cannot start on chips that the driver lists."""

from __future__ import annotations

from accel_widget.frameworks.contract import KnownError
from accel_widget.model import Finding
from accel_widget.vendors.startup import Startup

_SIGNS = {
    # Source: vllm-project/vllm-ascend#262 and #152.
    r"lib(?:hccl|ascendcl|atb)\.so: cannot open shared object": Finding(
        "ascend.libraries-missing",
        "error",
        "CANN's libraries are not on the loader's path.",
        "Install CANN if it is missing, and start Jupyter from a shell in which its set_env.sh has been "
        "sourced. libatb.so comes with NNAL, which has a set_env.sh of its own.",
    ),
    r"libascend_hal\.so: cannot open shared object": Finding(
        "ascend.libraries-missing",
        "error",
        "The Ascend driver's libraries are not on the loader's path.",
        "Start Jupyter with /usr/local/Ascend/driver/lib64/driver in LD_LIBRARY_PATH. A container needs "
        "/usr/local/Ascend/driver mounted from its host.",
    ),
}


class AscendStartup(Startup):
    signs = _SIGNS
    errors = (
        KnownError("|".join(signs), "npu"),
        KnownError(
            r"\b(?:aclInit|aclrtSetDevice)\b.{0,200}?\b[125]0[07]\d{3}\b",
            "npu",
            causes=("mask.hides-all", "vendor", "mask.invalid", "torch.plugin-driver-mismatch"),
        ),
    )


STARTUP = AscendStartup
