"""Recognises the frameworks' errors by their text. Pure."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass

_LONGEST = 8000
_CHAIN = 5

# By the device type that torch would name; None where the text does not say.
_SHORTAGES = (
    ("cuda", r"\b(?:CUDA|HIP)(?: error:)? out of memory|(?:CU|HIP)BLAS_STATUS_ALLOC_FAILED"),
    (
        "cuda",
        r"CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|OutOfMemoryError: Out of memory allocating",
    ),
    ("xpu", r"\bXPU out of memory|_ERROR_OUT_OF_DEVICE_MEMORY"),
    ("npu", r"\bNPU out of memory"),
    ("mps", r"\bMPS backend out of memory|RuntimeError: Invalid buffer size: [\d.]{1,20} Gi?B"),
    ("hpu", r"PT_DEVMEM Allocation failed"),
    # gRPC uses the same status for quotas and for long messages.
    (None, r"RESOURCE_EXHAUSTED:.{0,200}?(?:[Oo]ut of memory|Attempting to (?:allocate|reserve))"),
    (None, r"OOM when allocating tensor|OutOfMemoryError: Allocation on device"),
    ("cpu", r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|(?m:^(?:_Array)?MemoryError:)"),
)
# On a MIG slice or a Jetson, torch can raise this when it is out of memory (pytorch/pytorch#112377).
_NVML_ASSERTION = r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,200}?CUDACachingAllocator"
_BUSY = (
    ("gaudi", r"Device acquire failed"),
    ("tpu", r"(?:TPU|libtpu\.so) (?:is )?already in use|libtpu multi-process lockfile"),
    ("tpu", r"TPU initialization failed.{0,300}?(?:Device or resource busy|already in use)"),
    ("nvidia", r"CUDA-capable device(?:s are|\(s\) is/are) busy or unavailable"),
    ("neuron", r"Neuron ?Core\(s\) not available"),
)
_ORDINAL = (
    r"invalid device ordinal|Invalid device (?:id|ID)\b|[Tt]he device index is out of range"
    r"|Attempting to deserialize object on \w+ device \d+ but"
)
_REQUEST = r"(?:[Tt]ried|trying|Attempting|Unable) to allocate (\d{1,20}(?:\.\d{1,9})?) ?([KMGTP]?)"


@dataclass(frozen=True)
class Shortage:
    """An allocation that failed, as far as the error describes it."""

    kind: str | None
    ordinal: int | None
    request: int | None
    is_certain: bool = True


def text_of(error: BaseException) -> str:
    """The error, and those behind it that its traceback shows."""
    parts: list[str] = []
    link: BaseException | None = error
    while link is not None and len(parts) < _CHAIN:
        message = str(link)
        if len(message) > _LONGEST:  # A worker's traceback has the real error at its end.
            message = f"{message[: _LONGEST // 2]}\n{message[-_LONGEST // 2 :]}"
        parts.append(f"{type(link).__name__}: {message}")
        behind = None if link.__suppress_context__ else link.__context__
        link = behind if link.__cause__ is None else link.__cause__
    return "\n".join(parts)


def shortage(text: str) -> Shortage | None:
    if re.search(_NVML_ASSERTION, text):
        return Shortage("cuda", None, None, is_certain=False)
    for kind, pattern in _SHORTAGES:
        if re.search(pattern, text):
            ordinal, request = re.search(r"\b[GN]PU (\d{1,4})(?:;| has)", text), re.search(_REQUEST, text)
            return Shortage(
                kind,
                int(ordinal[1]) if ordinal else None,
                int(float(request[1]) * 1024 ** " KMGTP".index(request[2] or " ")) if request else None,
            )
    return None


def busy_vendor(text: str) -> str | None:
    return next((vendor for vendor, pattern in _BUSY if re.search(pattern, text)), None)


def is_bad_ordinal(text: str) -> bool:
    return re.search(_ORDINAL, text) is not None


def failed_command(error: BaseException) -> tuple[str, int] | None:
    """The command and exit code of a failed `%%bash` or subprocess.run(check=True)."""
    if not isinstance(error, subprocess.CalledProcessError):
        return None
    command = error.cmd.decode(errors="replace") if isinstance(error.cmd, bytes) else error.cmd
    if isinstance(command, (list, tuple)):
        command = shlex.join(map(str, command))
    return str(command), error.returncode
