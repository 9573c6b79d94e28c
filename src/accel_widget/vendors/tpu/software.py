"""Which of TorchTPU and torch-xla, and which libtpu and JAX suit a TPU."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from accel_widget.frameworks import torch_tpu, torch_xla
from accel_widget.frameworks.contract import KnownError
from accel_widget.frameworks.torch_build import TorchBuild, install_torch, torch_build
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding
from accel_widget.system import packages
from accel_widget.text.advice import Message, pip, then_restart
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software
from accel_widget.vendors.tpu import sysfs


class TpuSoftware(Software):
    preference = 5
    jax_plugin = jax_extra = "tpu"
    frameworks = ("libtpu", torch_tpu.DISTRIBUTION)
    errors = (
        KnownError(
            r"(?:TPU|libtpu\.so) (?:is )?already in use|libtpu multi-process lockfile"
            r"|TPU initialization failed.{0,300}?(?:Device or resource busy|already in use)",
            "xla",
            "device taken",
        ),
    )

    def works_with(self, torch: TorchBuild) -> bool:
        if torch_tpu.serves(torch, _models()):
            return True
        found = torch_xla.installed()
        # torch-xla declares no dependency on torch, yet imports only beside the same minor version.
        if found is None or found.release != packages.release(torch.version)[:2]:
            return False
        return found.libtpu or "TPU_LIBRARY_PATH" in os.environ

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> Message:
        if torch_tpu.is_best(torch, [device.model for device in report.devices]):
            return torch_tpu.install(torch)
        pair = XLA_PLUGIN.release_for(torch.version)
        fix = install_torch("Install torch-xla", torch, packages.release(pair), f"torch-xla[tpu]=={pair}.*")
        # It does not support these chips, and would keep the older torch from being imported.
        if torch_tpu.installed():
            return fix.preceded_by(pip("uninstall", "-y", "torch-tpu"))
        return fix

    def why_unsuited(self, report: DriverReport, torch: TorchBuild) -> Finding | None:
        """A TorchTPU that needs a later torch."""
        supported = torch_tpu.supports([device.model for device in report.devices])
        return next(torch_tpu.check(torch, os.environ), None) if supported else None

    def check_plugin(
        self, version: str, environ: Mapping[str, str], report: DriverReport
    ) -> tuple[str, Message] | None:
        # TorchTPU needs a later libtpu than any torch-xla.
        if "TPU_LIBRARY_PATH" in environ or torch_tpu.serves(torch_build(), _models()):
            return None
        needs, have = _libtpu_pin(), packages.version("libtpu")
        if needs is None or have is None or packages.release(needs)[:3] == packages.release(have)[:3]:
            return None
        way = ", which is a downgrade" if packages.release(needs) < packages.release(have) else ""
        fix = then_restart(f"Install that libtpu{way}", pip("install", f"libtpu=={needs}"))
        return f"libtpu {needs}, but libtpu is {have}", fix


def _models() -> list[str | None]:
    return [chip.generation.model for chip in sysfs.chips()]


def _libtpu_pin() -> str | None:
    """The libtpu that torch-xla's `tpu` extra asks for."""
    found = packages.distribution(XLA_PLUGIN.distribution)
    pins = (re.match(r"libtpu *\(?== *([\w.]+)", line) for line in (found and found.requires) or ())
    return next((pin[1] for pin in pins if pin), None)


SOFTWARE = TpuSoftware
