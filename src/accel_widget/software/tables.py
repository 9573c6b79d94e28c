"""Every version table, with its source. A version newer than its table gives no finding."""

from __future__ import annotations

from typing import NamedTuple

Release = tuple[int, ...]

# The oldest driver for each major version of CUDA. Within a major version, any toolkit runs.
# Source: docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}

# Compute capabilities, as in sm_90. Source: DEVICE_REQUIREMENT in torch/cuda/__init__.py of torch 2.14.1.
NEWEST_CAPABILITY = 121
# Those of the Jetsons, whose code is theirs alone. 101 was renamed to 110.
JETSONS = ({53}, {62}, {72}, {87}, {101, 110})
# From this CUDA on, these Jetsons also run the code of ordinary GPUs.
UNIFIED_FROM, UNIFIED_JETSONS = (13, 2), (72, 87)

# PyTorch's CUDA wheels for x86-64, best first: index, CUDA and code. They serve only to choose a fix.
# Sources: PYTORCH_RELEASES_CODE_CC in that file; for cu128 and cu118, the lists that torch 2.7 prints.
CUDA_WHEELS = (
    ("cu130", (13, 0), (75, 80, 86, 90, 100, 120)),
    ("cu126", (12, 6), (50, 60, 70, 75, 80, 86, 90)),
    ("cu128", (12, 8), (75, 80, 86, 90, 100, 120)),
    ("cu118", (11, 8), (37, 50, 60, 70, 75, 80, 86, 90)),
)
WHEEL_INDEX = "https://download.pytorch.org/whl"
INSTALL_PAGE = "https://pytorch.org/get-started/locally/"

# torch.xpu.mem_get_info needs this torch, built with this SYCL compiler.
# Sources: pytorch/pytorch#141230 and #162564.
XPU_MEMORY_FROM_TORCH, XPU_MEMORY_FROM_SYCL = (2, 6), 20250000

# From this torch on, any ONEAPI_DEVICE_SELECTOR makes torch.xpu's load, temperature and power raise.
# Source: _parse_visible_devices in torch/xpu/__init__.py.
XPU_SELECTOR_REJECTED_FROM = (2, 16)

# The macOS that MPS needs, from each torch on. Before the last of these, torch had no MPS.
# Sources: pytorch/pytorch#162921, #139425 and #78343.
MACOS_FOR_MPS = (((2, 9), (14, 0)), ((2, 5), (13, 0)), ((1, 12), (12, 3)))

# What PJRT_DEVICE may be in every release of torch-xla. Source: pytorch/xla 2.1 to 2.9.
PJRT_ALWAYS = ("CPU", "TPU", "NEURON", "XPU")
# What it may be besides those, by release.
PJRT_FURTHER: dict[Release, tuple[str, ...]] = {
    (2, 1): ("GPU", "TPU_C_API", "TPU_LEGACY"),
    (2, 2): ("CUDA", "ROCM", "GPU", "TPU_C_API"),
    **{(2, minor): ("CUDA",) for minor in range(3, 9)},
    (2, 9): (),
}


class Plugin(NamedTuple):
    """A package that adds a device type to torch, and is compiled against one minor version of it."""

    distribution: str
    module: str
    torch_type: str
    # The newest release that is known to follow the rule, where the rule is read off its version.
    newest: Release


# Source: measured. 2.9.0 runs on torch 2.9.1, where 2.8.1 fails with an undefined symbol.
XLA = Plugin("torch-xla", "torch_xla", "xla", (2, 9))
# Source: COMPATIBILITY.md in Ascend/pytorch.
NPU = Plugin("torch-npu", "torch_npu", "npu", (2, 13))
# It names its torch in a file, and is released with the driver of the same number.
# Sources: habana_frameworks/torch/__init__.py in HabanaAI/gaudi-pytorch-bridge; huggingface/tgi-gaudi#182.
HPU = Plugin("habana-torch-plugin", "habana_frameworks.torch", "hpu", (1, 24))
PLUGINS = (XLA, NPU, HPU)

# The CANN for which each release of torch-npu was made. Source: COMPATIBILITY.md in Ascend/pytorch.
CANN_FOR_NPU = {
    release: cann
    for cann, releases in {
        (9, 1): "2.12.0.post2 2.12.0 2.11.0.post2 2.11.0 2.10.0.post6 2.10.0.post4 2.9.0.post8 2.9.0.post6 "
        "2.7.1.post10 2.7.1.post8",
        (9, 0): "2.10.0 2.9.0.post2 2.8.0.post4 2.7.1.post4",
        (8, 5): "2.9.0 2.8.0.post2 2.7.1.post2 2.6.0.post5",
        (8, 3): "2.8.0 2.7.1 2.6.0.post3 2.1.0.post17",
        (8, 2): "2.6.0 2.5.1.post1 2.1.0.post13",
        (8, 1): "2.5.1",
    }.items()
    for release in releases.split()
}

# What gives torch each vendor's devices. NVIDIA's comes from CUDA_WHEELS.
# Sources: the install page above, and the READMEs of pytorch/xla and Ascend/pytorch.
TORCH_FIXES = {
    "amd": f"Install the ROCm build with the command that {INSTALL_PAGE} gives",
    "intel": f"Run %pip install --force-reinstall torch --index-url {WHEEL_INDEX}/xpu",
    "apple": "Update macOS, run %pip install -U torch",
    "gaudi": "Use Intel's Gaudi PyTorch image, or add habana-torch-plugin with Intel's installer",
    "tpu": "Run %pip install 'torch=={xla}.*' 'torch-xla[tpu]=={xla}.*'",
    "ascend": "Run %pip install 'torch=={npu}.*' 'torch-npu=={npu}.*'",
    "neuron": "Install torch-neuronx as the setup guide of AWS Neuron describes",
}

# For each vendor that JAX itself supports: the word in its plugin's name, and the extra that installs it.
# Source: docs.jax.dev/en/latest/installation.html
JAX_PLUGINS = {"nvidia": ("cuda", "cuda{cuda}"), "amd": ("rocm", "rocm7-local"), "tpu": ("tpu", "tpu")}
JAX_CUDA_MAJORS = (12, 13)
