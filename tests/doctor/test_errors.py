"""Which errors are a device's, by the words in which frameworks and libraries raise them."""

import sys

import pytest

from accel_widget.doctor import errors
from accel_widget.failures import causes

OUT_OF_MEMORY = (
    "ValueError: Some modules are dispatched on the CPU or the disk. Make sure you have enough GPU RAM",
    "RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "RuntimeError: cuda runtime error (2) : out of memory at x.cpp",
    "RuntimeError: CUDA driver error: out of memory",
    "RuntimeError: Triton Error [CUDA]: out of memory",
    "DistBackendError: ncclUnhandledCudaError: Last error: Cuda failure 2 'out of memory'",
    "InternalError: cudaSetDevice() on GPU:0 failed. Status: out of memory",
    "ResourceExhaustedError: Graph execution error:\n\nOut of memory while trying to allocate 9 bytes.",
    "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 1.00GiB on device ordinal 0",
    "RuntimeException: [ONNXRuntimeError] : 6 : CUDA failure 2: out of memory ; GPU=0",
    "RuntimeError: FATAL ERROR :: MODULE:SYNHELPER workspace Allocation of size ::14493510400 failed!",
    "RuntimeError: error code is 507013\nEL0004: [PID: 553] 2025-09-17-04:55:13 Failed to allocate memory.",
    'RuntimeError: nrt_tensor_allocate status=4 message="Allocation Failure"',
    "XlaRuntimeError: RESOURCE_EXHAUSTED: compile permanent error. Ran out of memory in memory space hbm.",
    "ValueError: 4096 is larger than the maximum number of tokens that can be stored in KV cache (400).",
)
WRONG_NUMBER = (
    "DeferredCudaCallError: device >= 0 && device < num_gpus INTERNAL ASSERT FAILED",
    "MisconfigurationException: You requested gpu: [0, 1]\n But your machine only has: [0]",
    "ValueError: World size (4) is larger than the number of available GPUs (1) in this node.",
    "RuntimeError: Expected one of cpu, cuda device type at start of device string: auto",
)
OTHERS = (
    "DistBackendError: Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
    "RuntimeError: CUDA error: unknown error",
    "RuntimeError: CUDA error: the provided PTX was compiled with an unsupported toolchain.",
    "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
    "DistBackendError: NCCL error: Error while creating shared memory segment /dev/shm/nccl-a",
    "InternalError: CUDA runtime implicit initialization on GPU:0 failed. Status: initialization error",
    "UnknownError: Failed to get convolution algorithm.",
    "InternalError: libdevice not found at ./libdevice.10.bc",
    "RuntimeError: operation gpusolverDnCreate(&handle) failed: cuSolver internal error",
    "RuntimeError: Failed to auto-detect CUDA root directory.",
    "RuntimeError: CUDA_PATH is set but CUDA wasnt able to be loaded.",
    "RuntimeError: level_zero backend failed with error: 20 (UR_RESULT_ERROR_DEVICE_LOST)",
    "XlaRuntimeError: RESOURCE_EXHAUSTED: compile permanent error. Ran out of memory in memory space vmem.",
    "ValueError: FlashAttention2 has been toggled on, but FlashAttention2 is not available on CPU.",
    "ValueError: You are attempting to use it: Flash Attention 2 is not available on CPU.",
    "AcceleratorError: CUDA error: invalid configuration argument",
    "RuntimeError: HIP error: invalid argument",
    "ImportError: libamdhip64.so.6: cannot open shared object file",
)
UNRELATED = (
    "PortAudioError: Invalid device id 7",
    "OutOfMemory: out of shared memory\nHINT: You might need to increase max_locks_per_transaction.",
    "AttributeError: 'Tensor' object has no attribute 'cuda'",
    "NotImplementedError: Could not run 'quantized::linear' with arguments from the 'CUDA' backend.",
    "ValueError: Unknown backend: gpuocean",
    "ValueError: Failed to infer device type of sensor 7",
    "Py4JJavaError: java.lang.OutOfMemoryError: Java heap space",
    "ValueError: k is larger than the number of available samples",
    "ValueError: misaligned address in row 7",
    # A fault of the code, on a device that works.
    "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!",
)


@pytest.mark.parametrize("text", [*OUT_OF_MEMORY, *WRONG_NUMBER, *OTHERS])
def test_a_devices_error_is_known_for_what_it_is(text):
    assert errors.device_error(text)
    assert bool(errors.failed_allocation(text)) == (text in OUT_OF_MEMORY)
    assert errors.is_bad_ordinal(text) == (text in WRONG_NUMBER)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory allocating 4000 bytes.", "cpu"),
        ("Out of memory while trying to allocate 3.64TiB with allocator mklcpu on device 0.", "cpu"),
        ("Out of memory while trying to allocate 3.64TiB with allocator GPU_0_bfc on device 0.", None),
    ],
)
def test_a_framework_on_the_cpu_is_not_out_of_a_gpus_memory(text, kind):
    assert errors.failed_allocation(text).kind == kind


@pytest.mark.parametrize("text", UNRELATED)
def test_another_error_gets_no_note_whatever_the_machine_is_like(text):
    assert errors.failed_allocation(text) is None
    assert causes.note_for(text, lambda: pytest.fail("it looked")) is None


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs ExceptionGroup")
def test_an_error_counts_inside_a_group():
    group = ExceptionGroup("in a TaskGroup", [ValueError(), RuntimeError("CUDA out of memory")])  # noqa: F821
    assert errors.failed_allocation(errors.text_of(group))
