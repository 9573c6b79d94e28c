"""What the module of a framework tells the doctor, and what it is told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.model import Finding, Severity
from accel_widget.system.packages import Package
from accel_widget.text.advice import Action, Message, pip


class Build(NamedTuple):
    """An installed framework, as its files describe it."""

    distribution: str
    version: str
    # What it has code for beyond the CPU, as in `Hardware.platform`. None: the files do not say.
    platforms: tuple[str, ...] | None
    # The major version of its CUDA.
    cuda: int | None = None
    # Every distribution that has written to its folder.
    providers: Sequence[Package] = ()


class Hardware(NamedTuple):
    """One vendor's working devices."""

    # CUDA, ROCM, XPU, TPU, NEURON, MPS, HPU or NPU.
    platform: str
    torch_type: str
    noun: str
    # The major version of the newest toolkit that the driver runs.
    toolkit: int | None
    # The variables of a pin of the visible devices, were no mask inherited. Empty: there is no such pin.
    plain_mask: Mapping[str, str | None]
    # Of the visible devices, as in sm_90 or gfx942.
    architectures: Sequence[str] = ()


class Setup(NamedTuple):
    """What a framework finds around it."""

    hardware: Sequence[Hardware]
    torch: TorchBuild | None
    environ: Mapping[str, str]

    def on(self, platform: str) -> Hardware | None:
        return next((hardware for hardware in self.hardware if hardware.platform == platform), None)

    def unserved(self, build: Build) -> Sequence[Hardware]:
        """All of the hardware, if the build is known to have code for none of it."""
        return () if build.platforms is None or any(map(self.on, build.platforms)) else self.hardware


class NoDeviceError(Exception):
    """Why a framework finds no device, and so keeps to the CPU."""


class Check(NamedTuple):
    module: str
    title: str
    installed: Callable[[], Build | None]
    # What the files and the variables show. A code that ends in .cpu-build is a warning only where no other
    # framework uses the devices, and one that ends in .driver-too-old is dropped if it finds one.
    findings: Callable[[Build, Setup], Iterable[Finding]] = lambda build, setup: ()
    # In a throwaway process, given the imported module: whether it finds a device, or None if that cannot be
    # told. It makes no context and allocates nothing. Without one, the framework is never imported.
    find_device: Callable[[Any, Hardware], bool | None] | None = None
    # Why `find_device` found no device, from the lines that the process printed.
    reason: Callable[[Sequence[str]], str] = lambda printed: ""
    # Added to that process's environment.
    environ: Mapping[str, str] | None = None
    # The words, as a pattern, which show that the fault lies with its build and not with the driver.
    own_faults: str | None = None
    # Whether it can call a metadata service or send telemetry, so that the process must have no network.
    calls_out: bool = False
    # Whether the import alone can start a runtime.
    starts_on_import: bool = False
    runs_on_cpu: bool = True
    # The worst that it is to find no device.
    severity: Severity = "error"
    # How to get the libraries that it needs, if it has a way.
    libraries_fix: Callable[[Build, Setup], Message | None] = lambda build, setup: None
    # In the kernel: whether the user's code has started it, and it has only the CPU.
    has_fallen_back: Callable[[], bool] = lambda: False
    # In the kernel, for the note under an error: what it can tell of a start that has failed.
    failed_start: Callable[[Build, Setup], Iterable[Finding]] = lambda build, setup: ()


def replace_with(build: Build, requirement: str) -> tuple[Action, Action]:
    """Removing one of several that share a folder deletes the others' files, so all of them must go."""
    return pip("uninstall", "-y", *(package.name for package in build.providers)), pip("install", requirement)


def reinstall(build: Build) -> Action:
    return pip("install", "--force-reinstall", f"{build.distribution}=={public(build.version)}")


def public(version: str) -> str:
    return version.partition("+")[0]


def overwriting(build: Build) -> str:
    names = " and ".join(f"{package.name} {package.version}" for package in build.providers)
    return f"{names} are installed in one folder, where they overwrite each other's files."


def outdates(build: Build, setup: Setup) -> int | None:
    """The driver's CUDA, if the build's is too new for it."""
    gpus = setup.on("CUDA")
    return gpus.toolkit if gpus and gpus.toolkit and build.cuda and build.cuda > gpus.toolkit else None
