"""The errors that CUDA raises, and their causes."""

from __future__ import annotations

from accel_widget.frameworks.contract import BAD_ADDRESS, BAD_INDEX, KnownError
from accel_widget.frameworks.torch_build import NO_CODE, NO_DEVICE
from accel_widget.text.advice import Advice, set_variable

_FIND_THE_LINE = Advice(
    "The traceback may show a later line than the one at fault. To find that one, run the step on the CPU, "
    "or run this first after the restart:",
    set_variable("CUDA_LAUNCH_BLOCKING", "1"),
)

ERRORS = (
    # On a MIG slice or a Jetson, torch can raise this when it is out of memory (pytorch/pytorch#112377).
    KnownError(
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,200}?CUDACachingAllocator",
        "cuda",
        "maybe out of memory",
    ),
    KnownError(
        r"\bCUDA(?: error:)? out of memory|CUBLAS_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY"
        r"|cudaErrorMemoryAllocation",
        "cuda",
        "out of memory",
    ),
    KnownError(r"CUDA-capable device(?:s are|\(s\) is/are) busy or unavailable", "cuda", "device taken"),
    # After these, the process must end before it can use CUDA again. Source: driver_types.h in CUDA 13.0.
    KnownError(
        r"(?<!HIP error: )device-side assert triggered|cudaErrorAssert|CUDA_ERROR_ASSERT",
        "cuda",
        "spoils the context",
        usual_cause=BAD_INDEX,
        fix=_FIND_THE_LINE,
    ),
    KnownError(
        r"(?<!HIP error: )an illegal (?:memory access|instruction) was encountered"
        r"|(?:CUDA error|CUDA failure \d+|Error \[CUDA\]): "
        r"(?:misaligned address|hardware stack error|invalid program counter|tensor memory not completely)"
        r"|(?<!HIP error: )unspecified launch failure|operation not supported on global/shared address space"
        r"|cudaError(?:Illegal(?:Address|Instruction)|MisalignedAddress|HardwareStackError|LaunchFailure"
        r"|InvalidAddressSpace|InvalidPc|TensorMemoryLeak)"
        r"|CUDA_ERROR_(?:ILLEGAL_(?:ADDRESS|INSTRUCTION)|MISALIGNED_ADDRESS|HARDWARE_STACK_ERROR"
        r"|LAUNCH_FAILED|INVALID_ADDRESS_SPACE|INVALID_PC|TENSOR_MEMORY_LEAK)",
        "cuda",
        "spoils the context",
        usual_cause=BAD_ADDRESS,
        fix=_FIND_THE_LINE,
    ),
    KnownError(
        r"the launch timed out and was terminated|cudaErrorLaunchTimeout|CUDA_ERROR_LAUNCH_TIMEOUT",
        "cuda",
        "spoils the context",
        usual_cause="The usual cause is a long step on a GPU that also drives a display.",
        fix="Then use smaller steps, or a GPU with no display.",
    ),
    KnownError(
        r"uncorrectable (?:ECC|NVLink) error|Invalid access of peer GPU memory"
        r"|the MPS client has been terminated|async error has occurr?ed in external entity"
        r"|cudaError(?:(?:ECC|Nvlink)Uncorrectable|Contained|MpsClientTerminated|ExternalDevice)"
        r"|CUDA_ERROR_(?:(?:ECC|NVLINK)_UNCORRECTABLE|CONTAINED|MPS_CLIENT_TERMINATED|EXTERNAL_DEVICE)",
        "cuda",
        "spoils the context",
        ("nvidia.ecc-errors", "nvidia.needs-reset", "vendor"),
        usual_cause="The usual cause lies with the machine, and not with your code.",
        fix="If it happens again, use another GPU, and tell whoever runs this machine.",
    ),
    # A context needs memory too. Under WSL, a full GPU is "not ready" (microsoft/WSL#41176).
    KnownError(
        r"CUDA(?: driver)? error: (?:device not ready|unknown error)|is/are busy or unavailable",
        "cuda",
        "obscure",
    ),
    KnownError(r"no kernel image is available", "cuda", causes=NO_CODE),
    KnownError(
        r"NVIDIA driver on your system is too old|CUDA driver version is insufficient",
        "cuda",
        causes=("torch.restart-needed", "torch.driver-too-old", "jax.driver-too-old", "vendor"),
    ),
    KnownError(
        r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device"
        r"|error from cudaGetDeviceCount|CUDA unknown error|only supported with GPUs, no GPUs found"
        r"|NVMLError_(?:LibraryNotFound|DriverNotLoaded|LibRmVersionMismatch|GpuIsLost)|CudaSupportError"
        r"|libcuda\.so(?:\.1)?: cannot open shared object",
        "cuda",
        causes=NO_DEVICE,
    ),
    KnownError(
        r"\b(?:CUDA(?: driver)?|cuDNN|cuFFT|NCCL) error(?::| in:)|\bCUDA_ERROR_[A-Z]|\bcudaError[A-Z]"
        r"|\bCU(?:BLAS|DNN|SOLVER|SPARSE|RAND)_STATUS_[A-Z]|Triton Error \[CUDA\]|CUDA failure \d",
        "cuda",
        "unknown",
    ),
)
