"""Which torch-xla, libtpu and JAX suit a TPU."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from accel_widget.frameworks import torch_xla
from accel_widget.frameworks.contract import KnownError
from accel_widget.frameworks.torch_build import TorchBuild
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.system import packages
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software
from accel_widget.wording import RESTART


class TpuSoftware(Software):
    preference = 5
    jax_plugin = jax_extra = "tpu"
    frameworks = ("libtpu",)
    errors = (
        KnownError(
            r"(?:TPU|libtpu\.so) (?:is )?already in use|libtpu multi-process lockfile"
            r"|TPU initialization failed.{0,300}?(?:Device or resource busy|already in use)",
            "xla",
            "device taken",
        ),
    )

    def works_with(self, torch: TorchBuild) -> bool:
        found = torch_xla.installed()
        # torch-xla declares no dependency on torch, yet imports only beside the same minor version.
        if found is None or found.release != packages.release(torch.version)[:2]:
            return False
        return found.libtpu or "TPU_LIBRARY_PATH" in os.environ

    def install_torch(self, report: DriverReport, torch: TorchBuild) -> str:
        pair = XLA_PLUGIN.release_for(torch.version)
        return f"Run %pip install 'torch=={pair}.*' 'torch-xla[tpu]=={pair}.*' and {RESTART}"

    def check_plugin(
        self, version: str, environ: Mapping[str, str], report: DriverReport
    ) -> tuple[str, str] | None:
        if "TPU_LIBRARY_PATH" in environ:
            return None
        needs, have = _libtpu_pin(), packages.version("libtpu")
        if needs is None or have is None or packages.release(needs)[:3] == packages.release(have)[:3]:
            return None
        return f"libtpu {needs}, but libtpu is {have}", f"Run %pip install libtpu=={needs} and {RESTART}"


def _libtpu_pin() -> str | None:
    """The libtpu that torch-xla's `tpu` extra asks for."""
    found = packages.distribution(XLA_PLUGIN.distribution)
    pins = (re.match(r"libtpu *\(?== *([\w.]+)", line) for line in (found and found.requires) or ())
    return next((pin[1] for pin in pins if pin), None)
