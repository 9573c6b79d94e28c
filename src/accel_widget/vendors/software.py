"""What a vendor knows of its runtime, and of the frameworks that use its devices. It starts none of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from accel_widget.frameworks.contract import Allocator, KnownError
from accel_widget.frameworks.jax import JaxBuild
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.model import Finding, Memory, Severity
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, pip, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.vendors.readings import DriverReport

GPU_ACCESS_FIX = (
    "Reboot, or recreate the container with GPU access. If that fails, reinstall the GPU's driver."
)


@dataclass(frozen=True)
class FrameworkMemory:
    """Memory figures that the user's framework gave where the driver has none, by device id."""

    memory: Mapping[str, Memory] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


class Software:
    """With these defaults, no framework can use the devices, and there is nothing further to check."""

    # The distributions with which any torch can use them, where it takes no build of its own.
    torch_needs: tuple[str, ...] = ()
    # How to get a torch that can use them, where no command does it. "and then restart the kernel" follows.
    torch_fix = "Install a torch that supports these devices"
    # best_device() takes the lowest. Up to 4, it is the order of sentence-transformers.
    preference = 9
    # The errors that get a note: those of a runtime at work, and those of one that cannot start.
    errors: tuple[KnownError, ...] = ()
    start_errors: tuple[KnownError, ...] = ()
    # The words of a runtime that cannot start, as a pattern, with the cause that they show.
    start_signs: Mapping[str, Finding] = {}
    # What to do if a framework finds no device. None where asking it could take one, so that it is not asked.
    no_device_fix: str | None = None
    # The word in the name of JAX's plugin, if JAX itself has one, and the extra that installs it.
    # Source: docs.jax.dev/en/latest/installation.html
    jax_plugin: str | None = None
    jax_extra = ""
    # The first JAX that has that extra, and words in the names of plugins that serve as well.
    jax_from: tuple[int, ...] = ()
    other_jax_plugins: tuple[str, ...] = ()
    # What the doctor's report lists: distributions that we use, those that users do, and further variables.
    bindings: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    # The words that a mask can hold, which identify nobody.
    mask_words: tuple[str, ...] = ()

    def works_with(self, torch: TorchBuild) -> bool:
        """Whether this torch, with the other installed packages, can compute on these devices."""
        return bool(self.torch_needs) and all(map(packages.distribution, self.torch_needs))

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        return f"{self.torch_fix} and then restart {the_kernel()}."

    def why_unsuited(self, report: DriverReport, torch: TorchBuild) -> Finding | None:
        """For a torch that does not work, where the cause is not that it is the wrong build."""
        return None

    def check_torch(self, report: DriverReport, torch: TorchBuild) -> Iterable[Finding]:
        """What is wrong with a torch that is the right build."""
        return ()

    def has_code(
        self, code: Sequence[str], architecture: str, torch: TorchBuild, environ: Mapping[str, str]
    ) -> bool | None:
        """Whether a torch with this GPU code runs on an architecture. None: it cannot be told."""
        return None

    def install_code(self, report: DriverReport, torch: TorchBuild, architecture: str) -> Message:
        return self.install_torch(report, torch)

    def check_plugin(
        self, version: str, environ: Mapping[str, str], report: DriverReport
    ) -> tuple[str, Message] | None:
        """If torch's plugin was made for another driver: what completes "It is made for", and the fix."""
        return None

    def install_jax(self, report: DriverReport, torch: TorchBuild | None) -> Message:
        return jax_fix(f"jax[{self.jax_extra}]")

    def check_jax(self, report: DriverReport, jax: JaxBuild, severity: Severity) -> Iterable[Finding]:
        return ()

    def why_no_start(self, said: str, report: DriverReport) -> Finding | None:
        """The cause in a runtime's own words, where it cannot start on devices that the driver lists."""
        for pattern, finding in self.start_signs.items():
            if re.search(pattern, said):
                return finding
        return None

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterable[Finding]:
        """What files and variables show before any start. The report is empty while the driver is slow."""
        return ()

    def why_refused(self, request: int | None) -> Iterable[str]:
        """What can refuse an allocation on a device that has room. `request` is None if it is not known."""
        return ()

    def is_safe_to_list(self, report: DriverReport) -> bool:
        """Whether a framework may be asked for these devices without taking one."""
        return self.no_device_fix is not None

    def allocator(self) -> Allocator | None:
        """That of the vendor's own backend of torch, if the user's code has started it."""
        return None

    def measure(self, report: DriverReport, visible: Sequence[str]) -> FrameworkMemory:
        """Ask a framework that the user's code has started. Never called beside a running cell."""
        return FrameworkMemory()


def jax_fix(*arguments: str) -> Advice:
    return then_restart("If you use JAX, install its plugin", pip("install", "-U", *arguments))


def severity_for(report: DriverReport) -> Severity:
    """A fault is no error while the devices that it concerns are hidden."""
    return "error" if report.in_sight else "warning"
