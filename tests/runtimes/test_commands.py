"""The command line on each maker's own implementation."""

import json
from functools import partial

import pytest

from rig import codes, makers

pytestmark = pytest.mark.runtimes

# The findings, the doctor's count of accelerators, its exit status, and words that it and `info` both print.
MACHINES = {
    makers.nvml_stub: (["nvidia.driver-not-loaded"], "unknown", 1, "sudo modprobe nvidia"),
    makers.libcuda: ([], "2 × H100", 0, "H100"),
    makers.level_zero: (["intel.no-compute-driver"], "unknown", 1, "zesInit returned 0x78000001"),
    # Debian 12's loader has no zesInit.
    makers.debians_level_zero: (["intel.no-compute-driver"], "unknown", 1, "zesInit returned 0x7800000"),
    makers.tpu_info: ([], "4 × v6e", 0, "v6e"),
    makers.gvisor: ([], "none", 0, "Your code runs on the CPU."),
    makers.gvisor_with_nvml_stub: (["nvidia.no-card"], "none", 0, "this sandbox was given no NVIDIA card"),
}


@pytest.mark.parametrize("set_up", MACHINES)
def test_the_commands_say_what_is_there(machine, set_up):
    findings, accelerators, status, words = MACHINES[set_up]
    run = partial(makers.command, machine, set_up(machine))
    assert codes(json.loads(run("info", "--json").stdout)) == findings
    info, doctor = run("info"), run("doctor")
    assert (info.returncode, doctor.returncode) == (0, status)
    assert doctor.stdout.splitlines()[0] == f"Accelerators: {accelerators}"
    assert words in info.stdout
    assert words in doctor.stdout
    assert ("modprobe" in doctor.stdout) == ("modprobe" in words)


@pytest.mark.parametrize("set_up", MACHINES)
def test_verify_passes_nothing_that_is_not_there(machine, set_up):
    result = makers.command(machine, set_up(machine), "verify", "--json")
    checks = json.loads(result.stdout)["checks"]
    # The stand-in NVML lists GPUs, which the real libcuda then does not find.
    expected = ["runtime"] if set_up is makers.libcuda else ["driver"] if MACHINES[set_up][2] else []
    assert [check["name"] for check in checks if check["result"] == "fail"] == expected
    assert {check["name"] for check in checks if check["result"] == "pass"} <= {"machine", "driver", "pin"}
    assert result.returncode == len(expected)
    assert ("CUDA_ERROR_NO_DEVICE" in result.stdout) == (set_up is makers.libcuda)
