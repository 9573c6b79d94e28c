"""Platforms on which one asks for an accelerator, and installs no driver: Colab, Kaggle and Slurm."""

from __future__ import annotations

import functools
import os
import shutil

from accel_widget.text.advice import Advice, Message, terminal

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


def how_to_get_a_gpu() -> Message | None:
    """The fix where this process was given no accelerator. None if the platform is none that we know."""
    # Kaggle's image is built on Colab's, and keeps its variables (Kaggle/kagglehub#230).
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        return _KAGGLE
    if "COLAB_RELEASE_TAG" in os.environ:
        return _COLAB
    if in_slurm_job():
        return None if slurm_gave_gpus() else _SLURM_JOB
    return _SLURM_LOGIN if _has_srun(os.environ.get("PATH")) else None


def in_slurm_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def slurm_gave_gpus() -> bool:
    """SLURM_JOB_GPUS=0 is the GPU of that number, and SLURM_GPUS_ON_NODE a count."""
    *lists, count = (os.environ.get(name, "") for name in _SLURM_GPUS)
    return any(lists) or count not in ("", "0")


@functools.lru_cache(1)  # A machine without accelerators asks in every frame.
def _has_srun(path: str | None) -> bool:
    return shutil.which("srun", path=path) is not None
