"""CUDA's libraries, which the frameworks share: NVIDIA's wheels, and the copies that the loader prefers."""

from __future__ import annotations

import csv
import ctypes
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from accel_widget import log, system
from accel_widget.frameworks.checking import NoDeviceError, Setup
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.system.packages import Package
from accel_widget.text.advice import Action, Advice, Message, pip, terminal
from accel_widget.text.host import the_kernel
from accel_widget.text.outside import outside

DRIVER = "libcuda.so.1"
CAUSES = ("cuda.wheel-overwritten", "cuda.library-shadowed")
_NAMES = r"cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|nvrtc|nvJitLink|nccl|nvshmem"

LIBRARY_PATH = "LD_LIBRARY_PATH"


class Wheel(NamedTuple):
    package: Package
    cuda: int
    # Its libraries, each with the size that it was installed with.
    sizes: Mapping[Path, int]


def is_about_libraries(said: str) -> bool:
    """As against the driver, whose own library no wheel has."""
    pattern = rf"{_NAMES}|Unable to load CUDA|Error loading CUDA lib|Outdated CUDA|dlopen some GPU libraries"
    return DRIVER not in said and bool(re.search(pattern, said, re.I))


def wheels() -> list[Wheel]:
    found = []
    for package in packages.matching(r"nvidia-.*"):
        rows = csv.reader((system.text(package.metadata / "RECORD") or "").splitlines())
        sizes = {
            row[0]: int(row[2])
            for row in rows
            if len(row) == 3
            and row[2].isdecimal()
            and re.fullmatch(r"nvidia/\w+/lib/[^/]+\.so[.\d]*", row[0])
        }
        # From CUDA 13 on, most have the version in their folder's name and not in their own.
        if sizes and (major := re.search(r"[-/]cu(\d\d)\b", " ".join([package.name, *sizes]))):
            site = package.metadata.parent
            found.append(Wheel(package, int(major[1]), {site / name: size for name, size in sizes.items()}))
    return found


def folders(cuda: int, installed: Sequence[Wheel]) -> list[str]:
    return sorted({str(file.parent) for wheel in installed if wheel.cuda == cuda for file in wheel.sizes})


def overwritten(title: str, cuda: int, installed: Sequence[Wheel], said: str) -> Finding | None:
    """cuDNN and NCCL have one path for every CUDA, so installing or removing one wheel damages the other.

    Images that work have both wheels, as Colab's does, or are slimmed by deleting libraries. So this is asked
    only after a failure, and an overwritten library counts only if the error, `said`, is about it.
    """
    damaged, twins = [], []
    for wheel in (wheel for wheel in installed if wheel.cuda == cuda):
        changed = {file for file, size in wheel.sizes.items() if _size(file) != size}
        others = [o.package.name for o in installed if o.cuda != cuda and changed & o.sizes.keys()]
        if (others and _is_named(wheel, said)) or not all(map(os.path.exists, changed)):
            damaged.append(wheel.package)
            twins += others
    if not damaged:
        return None
    names = ", ".join(package.name for package in damaged)
    fate = f"have been overwritten by {', '.join(twins)}" if twins else "have been deleted"
    apart = " Whatever needs the other CUDA then belongs in an environment of its own." if twins else ""
    return Finding(
        "cuda.wheel-overwritten",
        "warning",
        f"{title} needs the libraries of {names}, which {fate}.",
        Advice(
            f"Put them back, then restart {the_kernel()}.{apart}",
            pip("install", "--force-reinstall", "--no-deps", *(f"{p.name}=={p.version}" for p in damaged)),
        ),
    )


def _is_named(wheel: Wheel, said: str) -> bool:
    library = wheel.package.name.split("-")[1]
    if library == "cudnn":
        library = "dnn|unable to find an engine"
    return bool(re.search(library, said, re.I))


def _size(file: Path) -> int | None:
    with log.suppress(OSError):
        return file.stat().st_size
    return None


def shadowing(cuda: int, installed: Sequence[Wheel], environ: Mapping[str, str]) -> list[str]:
    """The folders on the loader's path that have another copy of a wheel's library. Many do no harm."""
    own = folders(cuda, installed)
    files = [file for wheel in installed if wheel.cuda == cuda for file in wheel.sizes]
    path = library_path(environ)

    def first_with(file: Path) -> str | None:
        folder = next((folder for folder in path if os.path.exists(Path(folder, file.name))), None)
        is_other = folder and folder not in own and _size(Path(folder, file.name)) != _size(file)
        return folder if is_other else None

    found = set(map(first_with, files))
    return [folder for folder in dict.fromkeys(path) if folder in found]


def path_fix(path: Sequence[str]) -> Message:
    """%env comes too late, since the loader reads its path when a process starts."""
    command = terminal(f"unset {LIBRARY_PATH}")
    if path:
        command = terminal(f"export {LIBRARY_PATH}={outside(shlex.quote(':'.join(path)))}")
    return Advice("Run this in a terminal, and start Jupyter or your program from there:", command)


def suspects(title: str, cuda: int, environ: Mapping[str, str], said: str) -> Iterator[Finding]:
    """For the note under an error about these libraries. The doctor goes on to try the fix."""
    installed = wheels()
    if finding := overwritten(title, cuda, installed, said):
        yield finding
    if others := shadowing(cuda, installed, environ):
        message = (
            f"{LIBRARY_PATH} has other copies of {title}'s CUDA libraries, in {outside(', '.join(others))}."
        )
        path = dict.fromkeys([*folders(cuda, installed), *library_path(environ)])
        yield Finding("cuda.library-shadowed", "warning", message, path_fix(list(path)))


def install_fix(requirement: str, cuda: int | None, setup: Setup, *before: Action) -> Message:
    """For a requirement that brings NVIDIA's wheels with it. `before` are commands that clear the way."""
    theirs = packages.release(setup.torch.cuda)[:1] if setup.torch else ()
    if cuda and theirs and theirs != (cuda,):
        return (
            f"Install {requirement} in an environment of its own. Here, its libraries for CUDA {cuda} would "
            f"overwrite those of torch, which are for CUDA {theirs[0]}."
        )
    prose = f"Install it with its CUDA libraries, then restart {the_kernel()}:"
    return Advice(prose, *before, pip("install", requirement))


def needed_by(package: Package) -> int | None:
    """The CUDA whose wheels a distribution asks for."""
    major = re.search(r"^nvidia[\w-]+[-_]cu(\d\d)\b", "\n".join(package.requirements), re.M)
    return int(major[1]) if major else None


def has_device() -> bool:
    """In a throwaway process. It starts the driver, and makes no context."""
    try:
        driver, count = ctypes.CDLL(DRIVER), ctypes.c_int()
    except OSError as error:
        raise NoDeviceError(str(error)) from None
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        name = ctypes.c_char_p()
        with log.suppress(AttributeError):
            driver.cuGetErrorName(status, ctypes.byref(name))
        raise NoDeviceError(f"cuInit failed with error {status} {(name.value or b'').decode()}".strip())
    return count.value > 0


def start_driver() -> None:
    """Before the network is cut off. That also bars the setuid program with which it makes its nodes."""
    with log.suppress(NoDeviceError):
        has_device()


FRAMEWORK = Framework(
    (
        KnownError(
            rf"undefined symbol: _*(?:{_NAMES})"
            rf"|lib(?:{_NAMES})\w*\.so[.\d]*: (?:undefined symbol|cannot open)"
            r"|cuDNN version incompatibility|CUDNN_STATUS_SUBLIBRARY_(?:LOADING_FAILED|VERSION_MISMATCH)"
            r"|DNN library (?:initialization failed|is not found)"
            rf"|Library lib(?:{_NAMES})\S* is not found or cannot be loaded",
            "cuda",
            causes=CAUSES,
        ),
        KnownError(
            r"CUDNN_STATUS_ALLOC_FAILED|Cuda failure (?:2 )?'out of memory'"
            r"|(?:cuda runtime error \(2\) |CUDA driver error): out of memory",
            "cuda",
            "out of memory",
        ),
        # The libraries take memory beside a framework's pool, and do not say when there is none.
        # Sources: tensorflow/tensorflow#9489, jax-ml/jax#15361, BVLC/caffe#2197.
        KnownError(
            r"CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR|EXECUTION_FAILED)"
            r"|CUFFT_(?:INTERNAL_ERROR|ALLOC_FAILED)|CU(?:SOLVER|SPARSE)_STATUS_ALLOC_FAILED"
            r"|cuSolver internal error|DNN library initialization failed|ncclUnhandledCudaError",
            "cuda",
            "obscure",
        ),
    )
)


def library_path(environ: Mapping[str, str]) -> list[str]:
    return [folder for folder in environ.get(LIBRARY_PATH, "").split(":") if folder]


def unresolved_libraries(library: Path) -> list[str]:
    """What a library needs and the loader cannot find. As in ldd, the loader only traces: nothing is run."""
    traced = subprocess.run(
        [sys.executable, "-S", "-c", ""],
        # The loader splits LD_PRELOAD at spaces, which the folder's name may have.
        env={**os.environ, "LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": f"./{library.name}"},
        cwd=library.parent,
        capture_output=True,
        check=False,
    )
    return list(dict.fromkeys(re.findall(r"(\S+) => not found", os.fsdecode(traced.stdout))))
