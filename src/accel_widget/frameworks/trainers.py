"""Libraries that look for a device through torch, and report its absence in words of their own."""

from __future__ import annotations

from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.frameworks.torch_build import NO_DEVICE
from accel_widget.text.host import the_kernel, this_kernel

_LIGHTNING = r"Accelerator`? can not run on your system"
_ONLY_HAS = r"You requested (?:gpu|GPUs): .{0,200}\s*But your machine only has: "

FRAMEWORK = Framework(
    (
        KnownError(rf"CUDA{_LIGHTNING}", "cuda", causes=NO_DEVICE),
        KnownError(rf"MPS{_LIGHTNING}", "mps", causes=("torch.no-mps", *NO_DEVICE)),
        KnownError(rf"(?:TPU|XLA){_LIGHTNING}", "xla", causes=NO_DEVICE),
        KnownError(
            rf"GPU{_LIGHTNING}|No supported gpu backend found|{_ONLY_HAS}\[\]"
            r"|RuntimeError: Failed to infer device type"  # vLLM
            r"|Unsloth cannot find any torch accelerator|Unsloth currently only works on"
            r"|No GPU found\. A GPU is needed"  # Transformers
            r"|Flash ?Attention ?\d is not available on CPU"
            r"|\b0 active drivers \(\[\]\)",  # Triton
            causes=NO_DEVICE,
        ),
        KnownError(
            r"Your setup doesn't support bf16/gpu",
            causes=NO_DEVICE,
            usual_cause="bf16 needs a GPU that has it. NVIDIA's do from Ampere on, so not the T4 or V100.",
            fix="Use `fp16=True` in place of `bf16=True`.",
        ),
        KnownError(
            r"has been initialized before the `notebook_launcher`"
            r"|Libraries known to initialize device upon import"
            r"|the `Accelerator` should only be initialized inside your training function"
            r"|Lightning can't create new processes if CUDA is already initialized",
            causes=("fork.runtime-started",),
            usual_cause=f"The launcher forks {this_kernel()}, which has already set up a device "
            "or its library.",
            fix=f"Restart {the_kernel()}. Import such libraries, and use devices, only in the launched "
            "function.",
        ),
        KnownError(r"Invalid CUDA 'device=.{0,40}' requested", "cuda", causes=NO_DEVICE),  # Ultralytics
        KnownError(
            rf"{_ONLY_HAS}\[\d|is larger than the number of available GPUs"
            r"|number of required GPUs exceeds the total number",
            problem="no such ordinal",
            causes=("mask.changed-after-start", "mask.invalid"),
        ),
        KnownError(
            r"Triton Error \[(?:CUDA|HIP)\]:.{0,40}?out of memory|CUDA failed with error out of memory",
            "cuda",
            "out of memory",
        ),
        # Transformers, when a quantized model does not fit in what is free.
        KnownError(
            r"Some modules are dispatched on the CPU or the disk",
            problem="maybe out of memory",
            fix="The model needs more than is free. Use a smaller one, or fewer bits for each weight.",
        ),
    )
)
