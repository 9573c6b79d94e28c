"""Fixes on Colab, on Kaggle, under Slurm and in a container."""

import pytest

from accel_widget.system.container import how_to_get_a_gpu
from accel_widget.text.reply import as_text

from rig.records import Desk, nvidia

SRUN = "srun --gres=gpu:1 --pty bash"


@pytest.fixture
def platform(machine, monkeypatch):
    def enter(**variables):
        monkeypatch.setattr("os.environ", {**machine.env, **variables})

    return enter


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"COLAB_RELEASE_TAG": "r"}, "Change runtime type"),
        ({"COLAB_RELEASE_TAG": "r", "KAGGLE_KERNEL_RUN_TYPE": "Interactive"}, "Settings > Accelerator"),
        ({"SLURM_JOB_ID": "7"}, f":\n{SRUN}"),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0"}, None),
        ({}, None),
    ],
)
def test_each_platform_has_its_way_to_a_gpu(platform, variables, words):
    platform(**variables)
    assert words in as_text([how_to_get_a_gpu()]) if words else how_to_get_a_gpu() is None


def test_a_login_node_is_told_to_start_a_job(machine):
    machine.tool("srun", "")
    [finding] = machine.snapshot()["findings"]
    assert (finding["code"], finding["command"]) == ("platform.no-accelerator", SRUN)
    assert machine.nvidia(1).snapshot()["findings"] == []


def test_a_mask_is_widened_to_a_containers_devices_but_never_past_a_slurm_job(machine, platform):
    def finding():
        [state] = Desk(nvidia(), CUDA_VISIBLE_DEVICES="6,7").states()
        return state.findings[0]

    machine.contain()
    platform()
    assert finding().fix.startswith("A container numbers its devices from 0")
    [state] = Desk(nvidia(), CUDA_VISIBLE_DEVICES=finding().command.partition("=")[2]).states()
    assert [device.visible for device in state.devices] == [True] * 4
    platform(SLURM_JOB_ID="7")
    assert finding().command == SRUN
    platform(SLURM_JOB_ID="7", SLURM_GPUS_ON_NODE="1")
    assert finding().command is None


@pytest.mark.slow
@pytest.mark.parametrize("has_library", [False, True])
def test_colabs_cpu_runtime_is_told_to_change_its_type_and_not_to_find_a_driver(
    machine, start_kernel, has_library
):
    """googlecolab/colabtools#4876"""
    machine.torch(source="", cuda="12.6").pci("0000:00:03.0", "0x1af4")
    if has_library:
        machine.nvidia(0).fail("nvidia", 9)
    kernel = start_kernel(COLAB_RELEASE_TAG="release-colab")
    failed = kernel.attempt("raise RuntimeError('Found no NVIDIA driver on your system.')")
    assert "Runtime > Change runtime type" in failed.displays[0]["text/plain"]
    [finding] = kernel.snapshot()["findings"]
    assert (finding["severity"], finding["fix"][:9]) == ("info", "On Colab,")
