"""Where this process runs: in a container, in a sandbox, or on a platform where one asks for a GPU."""

from __future__ import annotations

import functools
import os
import shutil

from accel_widget import log, system
from accel_widget.system import pci_bus
from accel_widget.text.advice import Advice, Message, terminal

# Linux gives its first PID namespace this fixed number (PROC_PID_INIT_INO).
_HOST_PID_NAMESPACE = "pid:[4026531836]"

_COLAB = "On Colab, choose Runtime > Change runtime type, and pick a GPU. That starts a new session."
_KAGGLE = "On Kaggle, choose Settings > Accelerator, and pick a GPU. That needs a verified phone number."
_SRUN = terminal("srun --gres=gpu:1 --pty bash")
_SLURM_JOB = Advice(
    "This Slurm job was given no GPU. Start another that asks for one, in your hub's form, in its batch "
    "script, or from a terminal on the login node:",
    _SRUN,
)
_SLURM_LOGIN = Advice("Slurm gives GPUs only to jobs. To start one, run this in a terminal:", _SRUN)
_SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")


def in_pid_namespace() -> bool:
    """Whether a PID from a driver may belong to a process that we cannot see."""
    try:
        return os.readlink(system.path("/proc/self/ns/pid")) != _HOST_PID_NAMESPACE
    except OSError:
        log.swallowed()
        return False


def in_gvisor() -> bool:
    """gVisor, the sandbox of Modal and GKE, imitates Linux and always gives this date for its build."""
    version = system.text(system.path("/proc/version")) or ""
    return "Sun Jan 10 15:06:54 PST 2016" in version or "gvisor" in version


def in_sandbox() -> bool:
    """A container that is shown no hardware, as under gVisor. Its user can load no driver."""
    return in_gvisor() or (in_pid_namespace() and not pci_bus.exists())


def how_to_get_a_gpu() -> Message | None:
    """The fix where this process was given no accelerator. None if the platform is none that we know."""
    # Kaggle's image is built on Colab's, and keeps its variables (Kaggle/kagglehub#230).
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return _KAGGLE
    if "COLAB_RELEASE_TAG" in os.environ:
        return _COLAB
    if in_slurm_job():
        return None if _slurm_gave_gpus() else _SLURM_JOB
    return _SLURM_LOGIN if _has_srun(os.environ.get("PATH")) else None


def in_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def _slurm_gave_gpus() -> bool:
    """SLURM_JOB_GPUS=0 is the GPU of that number, and SLURM_GPUS_ON_NODE a count."""
    *lists, count = (os.environ.get(name, "") for name in _SLURM_GPUS)
    return any(lists) or count not in ("", "0")


@functools.lru_cache(1)  # A machine without accelerators asks in every frame.
def _has_srun(path: str | None) -> bool:
    return shutil.which("srun", path=path) is not None
