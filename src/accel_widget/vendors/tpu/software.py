"""Which of TorchTPU and torch-xla, and which libtpu and JAX suit a TPU, and why libtpu cannot start.

The values of the launch variables name machines, so none is quoted.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping

from accel_widget.frameworks import torch_tpu, torch_xla
from accel_widget.frameworks.contract import KnownError
from accel_widget.frameworks.torch_build import TorchBuild, install_torch, torch_build
from accel_widget.frameworks.torch_xla import XLA_PLUGIN
from accel_widget.model import Finding, Severity
from accel_widget.system import packages
from accel_widget.text.advice import Advice, Message, pip, then_restart, unset_variable
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.software import Software
from accel_widget.vendors.tpu import PROCESS_BOUNDS, sysfs
from accel_widget.vendors.tpu.pinning import grid_size

_ADDRESSES, _HOSTS, _TYPE = "TPU_PROCESS_ADDRESSES", "TPU_WORKER_HOSTNAMES", "TPU_ACCELERATOR_TYPE"
_LIBRARY, _NO_METADATA = "TPU_LIBRARY_PATH", "TPU_SKIP_MDS_QUERY"
# A platform that fills these from the metadata service stores its warning in them when that fails.
_LOOKED_UP = (_HOSTS, "TPU_WORKER_ID", _TYPE)
_COUNTS = r"Expected (\d{1,6}) worker addresses, got (\d{1,6})"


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
    start_errors = (
        KnownError(
            rf"TPU initialization failed|Failed to get global TPU topology|{_COUNTS}|{torch_tpu.NO_LAUNCHER}"
            r"|Unable to initialize backend 'tpu'|unexpected worker hostname",
            "xla",
            causes=("vendor", "mask.invalid", "mask.contradiction", "torch.no-such-device"),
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

    def why_no_start(self, said: str, report: DriverReport) -> Finding | None:
        # Kaggle sets one address, which fails only once a launcher spawns: huggingface/transformers#28204.
        if (counts := re.search(_COUNTS, said)) and _ADDRESSES in os.environ:
            return _too_few_addresses("error", int(counts[1]), int(counts[2]))
        return None

    def check_start(self, report: DriverReport, environ: Mapping[str, str]) -> Iterator[Finding]:
        if broken := [name for name in _LOOKED_UP if environ.get(name, "").startswith("WARNING")]:
            yield _variables(f"A failed look-up has left its warning in {' and '.join(broken)}.", *broken)
        processes = grid_size(next(filter(None, map(environ.get, PROCESS_BOUNDS)), None))
        addresses = environ.get(_ADDRESSES, "").split(",")
        if processes and all(addresses) and len(addresses) != processes:
            yield _too_few_addresses("warning", processes, len(addresses))
        if environ.get(_NO_METADATA) and not environ.get(_TYPE) and packages.module_spec("torch_xla"):
            yield _variables(
                f"torch-xla cannot be imported with {_NO_METADATA} and no {_TYPE}.", _NO_METADATA
            )
        if "/" in environ.get(_LIBRARY, "") and not os.path.exists(environ[_LIBRARY]):
            yield _variables(f"{_LIBRARY} names a file that does not exist, so libtpu cannot load.", _LIBRARY)
        yield from torch_tpu.switched_off(environ)
        if missing := torch_tpu.missing_launch_variables(environ):
            message = f"WORLD_SIZE is set, so TorchTPU cannot start without {', '.join(missing)}."
            yield _variables(message, "WORLD_SIZE")
        if (processes or 1) > 1 and _HOSTS not in broken and (hosts := environ.get(_HOSTS, "").count(",")):
            yield Finding(
                "tpu.several-hosts",
                "info",
                f"This is one of {hosts + 1} hosts of a TPU slice, so a start waits for all the others.",
                "Run the same code on every host at once.",
            )


def _models() -> list[str | None]:
    return [chip.generation.model for chip in sysfs.chips()]


def _libtpu_pin() -> str | None:
    """The libtpu that torch-xla's `tpu` extra asks for."""
    found = packages.distribution(XLA_PLUGIN.distribution)
    pins = (re.match(r"libtpu *\(?== *([\w.]+)", line) for line in (found and found.requires) or ())
    return next((pin[1] for pin in pins if pin), None)


def _too_few_addresses(severity: Severity, processes: int, addresses: int) -> Finding:
    message = f"libtpu needs an address for each process ({processes}), but {_ADDRESSES} has {addresses}."
    return _variables(message, _ADDRESSES, severity=severity)


def _variables(message: str, *names: str, severity: Severity = "warning") -> Finding:
    prose = "For a job on this host alone, run this first, after a restart if a start has failed:"
    return Finding("tpu.launch-variables", severity, message, Advice(prose, *map(unset_variable, names)))


SOFTWARE = TpuSoftware
