"""TorchTPU, which gives torch the device `tpu`: whether it suits this machine, and its memory figures.

It is never imported: it loads libtpu, which can call the cloud's metadata service. `import torch` imports it.
Source: torch-tpu 0.2.0, run beside torch 2.13 with no chip, and google-pytorch/torch_tpu.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from accel_widget.frameworks.contract import Allocator, Counters, Framework, KnownError, Pool, pool
from accel_widget.frameworks.torch_build import (
    WRONG_BUILD,
    TorchBuild,
    install_torch,
    is_newer_than_tables,
    minor_release,
)
from accel_widget.frameworks.torch_xla import XLA_PLUGIN, last_error_says
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.system.packages import dotted, release
from accel_widget.text.advice import Action, Advice, Message, pip, set_variable, then_restart
from accel_widget.text.host import the_kernel
from accel_widget.text.outside import quoted

DISTRIBUTION, MODULE, TYPE, PLATFORM = "torch-tpu", "torch_tpu", "tpu", "TPU"
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
NO_LAUNCHER = r"missing required environment variables for distributed training"
_FAILED_START = (
    r"failed to (initialize|retrieve) the PjRt (plugin|client)|No (addressable )?PjRt devices found"
    r"|PjRt (client |device )?is not initialized"
)
# It counts only chips that have a vfio node.
_TOO_OLD = ("v2", "v3", "v4")
_OLDEST_PYTHON = (3, 12)
_LAUNCH_VARIABLES = (
    *("RANK", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"),
    *("TORCH_TPU_SLICEBUILDER_ADDRESSES", "TORCH_TPU_TOPOLOGY"),
)


class TorchTpuBuild(NamedTuple):
    version: str
    # The minor versions of torch that it is built for, and the oldest libtpu. Empty: no limit is known.
    oldest_torch: tuple[int, ...] = ()
    newest_torch: tuple[int, ...] = ()
    oldest_libtpu: tuple[int, ...] = ()


# It serves only to word the advice to install one.
LATEST = TorchTpuBuild("0.2.0", (2, 11), (2, 15))


def installed() -> TorchTpuBuild | None:
    # Metadata is slow to search.
    found = packages.distribution(DISTRIBUTION) if packages.folders(MODULE) else None
    if found is None or (version := packages.version(DISTRIBUTION)) is None:
        return None

    def limit(name: str, sign: str) -> tuple[int, ...]:
        limits = (re.match(rf"{name}\b(?![-_])[^;]*?{sign} *([\d.]+)[^;]*$", r) for r in found.requires or ())
        return next((release(match[1]) for match in limits if match), ())

    return TorchTpuBuild(version, limit("torch", ">=")[:2], limit("torch", "<=")[:2], limit("libtpu", ">="))


def supports(models: Collection[str | None]) -> bool:
    return not any(model in _TOO_OLD for model in models)


def serves(torch: TorchBuild | None, models: Collection[str | None]) -> bool:
    """Whether `tpu` is torch's name for these chips. A newer torch gets the newest code that it has."""
    build = installed()
    return bool(build and torch and supports(models) and release(torch.version)[:2] >= build.oldest_torch)


def is_best(torch: TorchBuild, models: Collection[str | None]) -> bool:
    """Whether it is the plugin to advise, since torch-xla would take torch back."""
    return supports(models) and release(torch.version)[:2] > XLA_PLUGIN.newest


def in_place_of_xla(xla_version: str, torch: TorchBuild) -> Finding:
    message = f"torch-xla {xla_version} does not work with torch {torch.version}."
    remove = pip("uninstall", "-y", "torch-xla")
    if installed() is None:
        return Finding("torch.plugin-mismatch", "error", message, install(torch, after=(remove,)))
    fix = Advice("TorchTPU has taken its place, with the device 'tpu'. Remove torch-xla:", remove)
    return Finding("torch.plugin-mismatch", "warning", message, fix)


def install(torch: TorchBuild, *, after: tuple[Action, ...] = ()) -> Message:
    """The fix that brings it and a torch that suits it, `after` some other commands."""
    goal = "Install TorchTPU, which calls the device 'tpu'"
    have = minor_release(torch)
    if sys.version_info < _OLDEST_PYTHON:
        goal += f" and needs Python {dotted(_OLDEST_PYTHON)} or later"
    if LATEST.oldest_torch <= have <= LATEST.newest_torch:
        return then_restart(goal, *after, pip("install", DISTRIBUTION))
    return install_torch(goal, torch, LATEST.newest_torch, DISTRIBUTION).preceded_by(*after)


def check(torch: TorchBuild | None, environ: Mapping[str, str]) -> Iterator[Finding]:
    """On any machine, since a TorchTPU that cannot load takes `import torch` with it."""
    if (build := installed()) is None:
        return
    name = f"{DISTRIBUTION} {build.version}"
    have = release(torch.version)[:2] if torch else ()
    there = f"torch is {torch.version}" if torch else "there is no torch"
    if torch is None or () < have < build.oldest_torch:
        needs = f"torch {dotted(build.oldest_torch)} or later" if build.oldest_torch else "torch"
        fix = install_torch("Install a torch that suits it", torch, build.newest_torch or LATEST.newest_torch)
        yield Finding("torch.plugin-mismatch", "error", f"{name} needs {needs}, but {there}.", fix)
    elif () < build.newest_torch < have:
        message = f"{name} is built for torch up to {dotted(build.newest_torch)}, but {there}."
        if release(build.version) < release(LATEST.version) or is_newer_than_tables(torch):
            upgrade = pip("install", "-U", DISTRIBUTION, f"torch=={dotted(have)}.*")
            fix = then_restart("Install its release for this torch, if there is one by now", upgrade)
        else:
            fix = install_torch(
                "If it fails, install a torch that it is built for", torch, build.newest_torch
            )
        yield Finding("torch.plugin-mismatch", "warning", message, fix)
    libtpu = packages.version("libtpu")
    update = then_restart("Install a current libtpu", pip("install", "-U", "libtpu"))
    if not packages.module_spec("libtpu") and not environ.get("TPU_LIBRARY_PATH"):
        message = f"{name} finds no libtpu, so an import of torch crashes the kernel."
        yield Finding("torch.no-libtpu", "error", message, update)
    elif () < release(libtpu) < build.oldest_libtpu:
        message = f"{name} is made for libtpu {dotted(build.oldest_libtpu)} or later, but libtpu is {libtpu}."
        yield Finding("torch.plugin-driver-mismatch", "warning", message, update)


def switched_off(environ: Mapping[str, str]) -> Iterator[Finding]:
    if (value := environ.get(AUTOLOAD, "1")) != "1" and installed():
        message = (
            f"{AUTOLOAD}={quoted(value)} keeps TorchTPU from adding the device 'tpu', even if it is imported."
        )
        fix = Advice(
            f"Restart {the_kernel()}, and run this before torch is imported:", set_variable(AUTOLOAD, "1")
        )
        yield Finding("torch.plugin-not-loaded", "warning", message, fix)


def missing_launch_variables(environ: Mapping[str, str]) -> list[str]:
    """Any WORLD_SIZE, even 1, makes it start as one rank of a job."""
    is_rank = environ.get("WORLD_SIZE", "").isdecimal() and installed() is not None
    return [name for name in _LAUNCH_VARIABLES if is_rank and name not in environ]


def is_imported() -> bool:
    """Its import loads libtpu without starting it."""
    return sys.modules.get(MODULE) is not None


def has_started() -> bool:
    # The public torch.tpu.is_initialized() warns that it is experimental. A half import has neither call.
    names = getattr(sys.modules.get(f"{MODULE}._internal.device._device_ops_backend"), "__dict__", {})
    return "_is_initialized" in names and bool(names["_is_initialized"]())


def has_just_failed_to_start() -> bool:
    """It keeps the failure for good, and has no call that tells of it. So this goes by the last error."""
    return is_imported() and last_error_says(_FAILED_START)


def _allocator(platform: str | None) -> Allocator | None:
    """A process has one device. Any question for its figures would start the runtime."""
    if platform != PLATFORM or not has_started() or sys.modules["torch"].tpu._is_in_bad_fork():
        return None
    accelerator: Any = sys.modules["torch.accelerator"]

    def read(ordinal: int) -> Pool | None:
        stats = accelerator.memory_stats(accelerator.current_device_index())
        # allocated_bytes also counts what the runtime reserves for programs. A failed question gives zeros.
        used, peak = stats["active_bytes.all.current"], stats["active_bytes.all.peak"]
        return pool("torch", used, 0, Counters(peak)) if used or peak else None

    return Allocator(1, read)


FRAMEWORK = Framework(
    (
        KnownError(r"the TPU ran out of memory", problem="out of memory"),
        KnownError(r"No module named 'torch_tpu'", TYPE, causes=WRONG_BUILD),
        KnownError(r"Cannot set TPU device to index \d", TYPE, "no such ordinal"),
        KnownError(r"re-initialize TPU in a forked subprocess", causes=("fork.runtime-started",)),
        KnownError(r"torch_tpu has no extension module compatible", causes=("torch.plugin-mismatch",)),
    ),
    _allocator,
)
