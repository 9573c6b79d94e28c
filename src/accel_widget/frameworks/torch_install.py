"""The commands that change torch, and with it the packages that are compiled against it."""

from __future__ import annotations

import platform
import sys
from typing import NamedTuple

from accel_widget.frameworks.torch_build import INSTALL_PAGE, WHEEL_INDEX, TorchBuild, version_in
from accel_widget.system import packages
from accel_widget.system.packages import dotted
from accel_widget.text.advice import Advice, pip
from accel_widget.text.host import the_kernel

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
