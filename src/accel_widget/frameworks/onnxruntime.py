"""ONNX Runtime: which build is installed, whether its provider can load, and its errors."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accel_widget import system
from accel_widget.frameworks import checking, cuda_libraries
from accel_widget.frameworks.checking import Build, Check, Hardware, NoDeviceError, Setup
from accel_widget.frameworks.contract import Framework, KnownError
from accel_widget.model import Finding, Severity
from accel_widget.system import packages
from accel_widget.text.advice import Message, as_advice, then_restart

_DISTRIBUTIONS = r"onnxruntime(-(gpu|rocm|migraphx|openvino|directml|cann|qnn|training|silicon))?"
# The platform of each execution provider, and the distribution that has it.
_PROVIDERS = {
    "CUDA": ("CUDA", "onnxruntime-gpu"),
    "MIGraphX": ("ROCM", "onnxruntime-migraphx"),
    "ROCM": ("ROCM", "onnxruntime-rocm"),
    "OpenVINO": ("XPU", "onnxruntime-openvino"),
    "CANN": ("NPU", "onnxruntime-cann"),
}
# On PyPI. Source: build_and_package_info.py of onnxruntime-gpu 1.26.0 and 1.27.0.
_CUDA_13_FROM = (1, 27)
_CUDA_PAGE = "https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html"


def _installed() -> Build | None:
    if not (found := packages.providers(_DISTRIBUTIONS)):
        return None
    folder = found[0].metadata.parent / "onnxruntime/capi"
    # Every build has this file, so it names the one that was installed last. The others' providers stay.
    info = dict(re.findall(r"^(\w+) = '(.*)'", system.text(folder / "build_and_package_info.py") or "", re.M))
    last = next((package for package in found if package.name == info.get("package_name")), None)
    package = last or found[0]
    if len(found) > 1 and last is None:
        return Build(package.name, package.version, None, None, found)
    platforms = [platform for platform, name in _PROVIDERS.values() if name == package.name]
    if len(found) == 1:  # conda's builds and those from source all have the plain name.
        platforms += [platform for name, (platform, _) in _PROVIDERS.items() if _libraries(folder, name)]
    if sys.platform == "darwin":
        platforms.append("MPS")  # Core ML is built in.
    # DirectML runs on anyone's GPU, and a plugin can add any provider.
    is_open = package.name == "onnxruntime-directml" or packages.matching("onnxruntime-ep-.*")
    cuda = next(iter(packages.release(info.get("cuda_version"))), None)
    return Build(package.name, package.version, None if is_open else tuple(platforms), cuda, found)


def _libraries(folder: Path, provider: str) -> list[Path]:
    return system.entries(folder, rf"(lib)?onnxruntime_providers_{provider.lower()}\.(so|dll)")


def _findings(build: Build, setup: Setup) -> Iterator[Finding]:
    wanted = [(h, name) for h in setup.hardware for p, name in _PROVIDERS.values() if p == h.platform]
    is_unserved = bool(setup.unserved(build))
    had = next((p for p in build.providers for _, name in wanted if p.name == name), None)
    if had and len(build.providers) > 1:
        effect = f" {build.distribution} came last, so models run on the CPU." if is_unserved else ""
        fix = then_restart("Keep one", *checking.replace_with(build, f"{had.name}=={had.version}"))
        severity: Severity = "warning" if is_unserved or build.platforms is None else "info"
        yield Finding("onnxruntime.packages-clash", severity, checking.overwriting(build) + effect, fix)
    elif is_unserved and wanted:
        hardware, name = wanted[0]
        yield Finding(
            "onnxruntime.cpu-build",
            "warning",
            f"{build.distribution} {build.version} has no provider for this machine's {hardware.noun}.",
            _replace(build, name, setup),
        )
    if driver := checking.outdates(build, setup):
        yield Finding(
            "onnxruntime.driver-too-old",
            "warning",
            f"{build.distribution} {build.version} is built for CUDA {build.cuda}, but the driver ends at "
            f"CUDA {driver}.",
            _replace(build, "onnxruntime-gpu", setup)
            if driver == 12
            else f"Have the driver updated, or install a build for CUDA {driver} that {_CUDA_PAGE} lists.",
        )


def _replace(build: Build, name: str, setup: Setup) -> Message:
    """The build must run on the driver, and is best for torch's CUDA, whose libraries it can share."""
    gpus = setup.on("CUDA")
    goal = f"To use the devices, replace it with {name}"
    torch = packages.release(setup.torch.cuda)[:1] if setup.torch else ()
    if name == "onnxruntime-gpu" and gpus and (gpus.toolkit == 12 or torch == (12,)):
        is_downgrade = packages.release(build.version) >= _CUDA_13_FROM
        goal += f" for CUDA 12{', which is a downgrade' if is_downgrade else ''}"
        name += f"<{packages.dotted(_CUDA_13_FROM)}"
    return then_restart(goal, *checking.replace_with(build, name))


def _find_device(onnxruntime: Any, hardware: Hardware) -> bool | None:
    """A provider is listed even if it cannot load, and only a session, which makes a context, loads it."""
    available = onnxruntime.get_available_providers()
    names = [name for name, (platform, _) in _PROVIDERS.items() if platform == hardware.platform]
    if not (listed := [name for name in names if f"{name}ExecutionProvider" in available]):
        raise NoDeviceError(f"its only providers are {', '.join(available)}")
    files = _libraries(Path(onnxruntime.__file__).parent / "capi", listed[0])
    # A Python wheel's provider can also need libraries of its own, which the import has loaded.
    loaded = system.text("/proc/self/maps") or ""
    if missing := [
        name
        for file in files
        for name in cuda_libraries.unresolved_libraries(file)
        if f"/{name}" not in loaded
    ]:
        raise NoDeviceError(
            f"its {listed[0]} provider cannot find {', '.join(missing)}, unless your code loads them first"
        )
    return cuda_libraries.has_device() if files and hardware.platform == "CUDA" else None


def _libraries_fix(build: Build, setup: Setup) -> Message | None:
    # The extras came with preload_dlls(), which the provider needs in order to find what they install.
    if build.distribution != "onnxruntime-gpu" or packages.release(build.version) < (1, 21):
        return None
    fix = cuda_libraries.install_fix(f"onnxruntime-gpu[cuda,cudnn]=={build.version}", build.cuda, setup)
    return as_advice(fix).after(
        "Your code must load the libraries with preload_dlls before it makes a session."
    )


_NO_PROVIDER = ("onnxruntime.packages-clash", "onnxruntime.cpu-build")

FRAMEWORK = Framework(
    (
        KnownError(
            r"BFCArena::AllocateRawInternal.{0,200}?Failed to allocate memory for requested buffer",
            problem="out of memory",
            usual_cause="ONNX Runtime keeps to its provider's `gpu_mem_limit`, and fails alike in host RAM.",
        ),
        KnownError(r"CUDA failure 2: out of memory", "cuda", "out of memory"),
        KnownError(r"CUDA wasn'?t able to be loaded|onnxruntime_providers_cuda\.(?:so|dll)", "cuda"),
        KnownError(
            r"CUDA failure 35: |CUDA failure 100: ",
            "cuda",
            causes=("mask.hides-all", "onnxruntime.driver-too-old", "vendor", "mask.invalid"),
        ),
        # Its own words, and Optimum's.
        KnownError(
            r"Unknown Provider Type: (?:CUDA|ROCM|MIGraphX|OpenVINO|CANN)"
            r"|Asked to use (?:CUDA|ROCM|MIGraphX|OpenVINO|CANN)ExecutionProvider",
            causes=_NO_PROVIDER,
        ),
    )
)
CHECK = Check(
    "onnxruntime",
    "ONNX Runtime",
    _installed,
    _findings,
    _find_device,
    environ={"ORT_DISABLE_TELEMETRY": "1"},
    own_faults=r"provider",
    calls_out=True,
    # Code that imports torch first, or calls preload_dlls(), finds libraries that a bare import does not.
    severity="warning",
    libraries_fix=_libraries_fix,
)
