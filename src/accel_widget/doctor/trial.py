"""Imports a framework in a throwaway process, within a deadline."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from accel_widget import log
from accel_widget.probe.launch import import_paths
from accel_widget.system import packages

# Seconds. A first import of torch from a network disk can take most of a minute.
DEADLINE = 90.0
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "trial_boot.py")
_LONGEST_REASON = 300
# Python's own could point at the notebook's folder. With a rank's, an import may try to join the job.
_DROPPED = re.compile(
    r"PYTHON(?!HOME$|PYCACHEPREFIX$|DONTWRITEBYTECODE$|NOUSERSITE$|USERBASE$).*"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)|(OMPI|PMI|PMIX)_.*|PYTORCH_NVML_BASED_CUDA_CHECK"
)


@dataclass(frozen=True)
class Trial:
    imported: bool = False
    architectures: tuple[str, ...] = ()
    # Whether it found a device. None: it was not asked, or did not get that far.
    found: bool | None = None
    # How it fell short, as in "fails" or "crashes (SIGSEGV)". None: it did all that was asked.
    fault: str | None = None
    hung: bool = False
    # The framework's own words.
    said: str | None = None


def reachable(module: str) -> bool:
    """Whether a trial would import the kernel's own module, which it cannot from the notebook's folder."""
    spec = packages.module_spec(module.partition(".")[0])
    if spec is None or not spec.submodule_search_locations:
        return False
    left_out = {os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)}
    left_out -= {os.path.realpath(entry) for entry in import_paths()}
    return any(os.path.realpath(os.path.dirname(f)) not in left_out for f in spec.submodule_search_locations)


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables for a throwaway process."""
    kept = {name: value for name, value in environ.items() if not _DROPPED.fullmatch(name)}
    return {**kept, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}  # Else `import torch` imports every plugin.


def run(modules: Sequence[str], environ: Mapping[str, str], look_for: str | None = None) -> Trial:
    """Import some modules in turn, then ask the last whether it finds a device of the type `look_for`."""
    request = {"modules": modules, "look_for": look_for, "paths": import_paths(), "lifetime": DEADLINE + 10}
    # Files and not pipes, which a process that the framework has forked would keep open.
    with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as noise:
        process = subprocess.Popen(
            [sys.executable, _BOOT, json.dumps(request)],
            stdin=subprocess.DEVNULL,
            stdout=answers,
            stderr=noise,
            env=environment(environ),
            start_new_session=True,
        )
        try:
            status: int | None = process.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            log.swallowed()
            status = None
        finally:  # Interrupt comes this way too.
            end(process)
        return _outcome(_answers(answers), status, tail(noise), asked=look_for is not None)


def end(process: subprocess.Popen[bytes]) -> None:
    with log.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with log.suppress(subprocess.TimeoutExpired):
        process.wait(2)  # One that is stuck in a driver cannot be waited for.


def tail(file: IO[bytes]) -> list[str]:
    file.seek(max(file.seek(0, os.SEEK_END) - 2**16, 0))
    return file.read().decode(errors="replace").strip().splitlines()


def _answers(file: IO[bytes]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for line in tail(file):
        with log.suppress(ValueError, TypeError):  # A .pth file can print before our first line runs.
            merged.update(json.loads(line))
    return merged


def _outcome(answers: Mapping[str, Any], status: int | None, noise: list[str], *, asked: bool) -> Trial:
    fault, said = None, answers.get("said")
    if "error" in answers:
        fault, said = "fails", answers["error"]
    elif ("found" if asked else "imported") not in answers:
        fault = f"does not finish in {DEADLINE:g} s" if status is None else f"crashes ({ending(status)})"
        said = noise[-1] if noise and status is not None else None
    return Trial(
        imported="imported" in answers,
        architectures=tuple(answers.get("architectures", ())),
        found=answers.get("found"),
        fault=fault,
        hung=fault is not None and status is None,
        said=shortened(said) if said else None,
    )


def ending(status: int) -> str:
    try:
        return signal.Signals(-status).name
    except ValueError:
        log.swallowed()
        return f"exit status {status}"


def shortened(text: str) -> str:
    """Whole words only, since half of a name would get past the report's redaction."""
    text = " ".join(text.partition(" (Triggered internally")[0].split())
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON].rpartition(' ')[0]} …"
