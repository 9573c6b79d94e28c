"""Which build of torch is installed, and the commands that change it and the packages compiled against it."""

from __future__ import annotations

import ast
import platform
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from accel_widget import log
from accel_widget.system import packages
from accel_widget.system.packages import dotted, module_spec
from accel_widget.text.advice import Advice, pip
from accel_widget.text.host import the_kernel

WHEEL_INDEX = "https://download.pytorch.org/whl"
INSTALL_PAGE = "https://pytorch.org/get-started/locally/"


class TorchBuild(NamedTuple):
    """`cuda`, `hip` and `xpu` are the toolkit versions that it was built with."""

    folder: Path
    version: str
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None

    @property
    def toolkit(self) -> str | None:
        """As in CUDA 12.8. None for a build that has none."""
        if self.hip:
            return f"ROCm {'.'.join(self.hip.split('.')[:2])}"
        if self.cuda:
            return f"CUDA {self.cuda}"
        # Before 2.6, only the version's label tells.
        return "XPU" if self.xpu or self.version.endswith("+xpu") else None

    def is_same_as(self, other: TorchBuild) -> bool:
        return (self.version, self.toolkit) == (other.version, other.toolkit)


def torch_build() -> TorchBuild | None:
    """None if torch is not installed, or is hidden by something else of its name."""
    spec = module_spec("torch")
    if spec is None or spec.origin is None or not spec.submodule_search_locations:
        return None
    folder = Path(spec.origin).parent
    try:
        values = _constants((folder / "version.py").read_bytes())
    except (OSError, SyntaxError, ValueError):
        log.swallowed()
        return None
    return TorchBuild(folder, values.get("__version__", ""), *map(values.get, ("cuda", "hip", "xpu")))


def version_in(folder: Path) -> str | None:
    """That of a package which keeps it as torch does."""
    with log.suppress(OSError, SyntaxError, ValueError):
        return _constants((folder / "version.py").read_bytes()).get("__version__")
    return None


def _constants(source: bytes) -> dict[str, str]:
    values = {}
    for node in ast.parse(source).body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(value))) | ast.AnnAssign(
                ast.Name(name), _, ast.Constant(str(value))
            ) if value:
                values[name] = value
    return values


def loaded_torch() -> TorchBuild | None:
    """The torch that the user's code has imported, which an install since then does not replace."""
    values = getattr(sys.modules.get("torch.version"), "__dict__", {})
    file, version, *toolkits = (values.get(n) for n in ("__file__", "__version__", "cuda", "hip", "xpu"))
    if not isinstance(file, str) or not isinstance(version, str):
        return None
    toolkits = [toolkit if toolkit and isinstance(toolkit, str) else None for toolkit in toolkits]
    return TorchBuild(Path(file).parent, version, *toolkits)


def loaded_architectures() -> tuple[str, ...]:
    # A constant of the build. torch.cuda.get_arch_list() would start CUDA.
    flags = getattr(sys.modules.get("torch._C"), "_cuda_getArchFlags", None)
    return tuple((flags() or "").split()) if flags else ()


# The findings that can explain an error. "vendor" stands for that of a driver that left no device working.
WRONG_BUILD = ("torch.restart-needed", "torch.cpu-build", "torch.wrong-vendor", "torch.no-such-device")
WRONG_PLUGIN = ("torch.restart-needed", "torch.plugin-mismatch")
NO_DEVICE = ("mask.hides-all", "vendor", "mask.invalid", "torch.driver-too-old", *WRONG_BUILD)
NO_CODE = ("torch.restart-needed", "torch.missing-architecture")


def context_error() -> str | None:
    """In the kernel: what the started CUDA raises when it is asked whether its work is done.

    That shows a fault which the user's code has caught, or has not met yet. It waits for nothing.
    """
    cuda = sys.modules.get("torch.cuda")
    # Another thread may stand beside a running cell, which could be capturing a graph.
    if cuda is None or threading.current_thread() is not threading.main_thread():
        return None
    try:
        if cuda.is_initialized():
            for ordinal in range(len(cuda.default_generators)):
                if sys.modules["torch"]._C._cuda_hasPrimaryContext(ordinal):
                    cuda.default_stream(ordinal).query()
    except Exception as error:  # The user's build of torch can raise anything.
        log.swallowed()
        return f"{type(error).__name__}: {error}"
    return None


# The newest torch when the tables of wheels and plugins were written. Of a later one they say nothing.
NEWEST_KNOWN = (2, 16)


class Companion(NamedTuple):
    """Each of its releases is made for one release of torch. Source: their metadata on PyPI."""

    name: str
    # Its release for torch 2.0. From there on, both count up together.
    first: tuple[int, int]
    # From this torch on, it uses torch's stable interface, and one release serves all later ones.
    stable_from: tuple[int, int]
    # For torch 1.N, its release is 0.M, where M is N and so much more.
    ahead_of_torch_1: int

    def requirement(self, torch: tuple[int, ...]) -> str:
        """Left to itself, pip takes torchaudio 2.11.0 for any torch: it names none."""
        if (1, 7) <= torch[:2] < (2, 0):
            # Up to torch 1.10, their last numbers do not always agree.
            last = str(torch[2]) if torch[2:] and torch[1] > 10 else "*"
            return f"{self.name}==0.{torch[1] + self.ahead_of_torch_1}.{last}"
        if not (2, 0) <= torch[:2] < self.stable_from:
            return self.name
        release = f"{self.first[0]}.{self.first[1] + torch[1]}"
        # Their last numbers agree too, except for torch 2.0.
        return f"{self.name}=={release}.{torch[2] if torch[2:] and torch[1] else '*'}"


COMPANIONS = (Companion("torchvision", (0, 15), (2, 14), 1), Companion("torchaudio", (2, 0), (2, 11), 0))


def installed_companions() -> dict[Companion, str]:
    """With their versions, as in 0.24.1+cu128. PyPI's metadata leaves out that label."""
    found = ((c, version_in(folder)) for c in COMPANIONS for folder in packages.folders(c.name))
    return {companion: version for companion, version in found if version}


def minor_release(torch: TorchBuild | None) -> tuple[int, ...]:
    return packages.release(torch.version)[:2] if torch else ()


def is_newer_than_tables(torch: TorchBuild | None) -> bool:
    return minor_release(torch) > NEWEST_KNOWN


def host_architecture() -> str:
    """In the names of torch's wheels. Windows on Arm says ARM64, and has none for a GPU."""
    machine = platform.machine()
    return "x86_64" if machine == "AMD64" else machine


def is_linux_x86() -> bool:
    return sys.platform == "linux" and host_architecture() == "x86_64"


def install_torch(
    goal: str, installed: TorchBuild | None, release: tuple[int, ...], *others: str, index: str | None = None
) -> Advice:
    """The fix that installs a minor release of torch, and the torchvision and torchaudio to go with it.

    `goal` begins the sentence, as in "Install torch-npu". `others` are further requirements.
    `index` names one of PyTorch's own, as in cu126.
    """
    have = minor_release(installed)
    if release < have and is_newer_than_tables(installed):
        return Advice(
            f"{goal} for torch {dotted(have)}, if its makers have one by now, and then restart "
            f"{the_kernel()}."
        )
    names = [f"torch=={dotted(release)}.*", *others]
    names += [companion.requirement(release) for companion in installed_companions()]
    # Without the flag, the installed build of the same release would count as good enough.
    words = ["--force-reinstall", *names, "--index-url", f"{WHEEL_INDEX}/{index}"] if index else names
    prose = f"{goal}, then restart {the_kernel()}"
    if installed and have and release != have:
        change = "a downgrade" if release < have else "an upgrade"
        prose += f". This is {change}, from torch {installed.version} to {dotted(release)}"
    return Advice(f"{prose}:", pip("install", *words))


def install_from_page(goal: str) -> str:
    """Where no table of ours gives the command."""
    names = " and ".join(companion.name for companion in installed_companions())
    also = f", with {names}," if names else ""
    return f"{goal}{also} by the command that {INSTALL_PAGE} gives, and then restart {the_kernel()}."
