"""Our stand-in NVML, and the numbers that we took from NVML, against NVIDIA's nvml.h."""

import re
import subprocess

import pytest

from accel_widget.vendors.nvidia import checks, nvml, read

from rig import CHECKOUT, makers
from rig.machine import uuid_of

pytestmark = pytest.mark.runtimes

CLIENT = CHECKOUT / "tests/rig/nvml_client.c"


def compile_c(*arguments, source=None):
    include = makers.installed("nvidia") / "conda/targets/x86_64-linux/include"
    result = subprocess.run(["cc", f"-I{include}", *arguments], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def signatures(file, folder):
    """For each NVML function that a C file declares or defines, which of its parameters are pointers."""
    compile_c("-w", "-c", file, "-o", folder / "unused.o", "-aux-info", folder / "prototypes")
    found = re.findall(r"\b(nvml\w+) \((.*?)\);", (folder / "prototypes").read_text())
    return {
        name: ["*" in item or "nvmlDevice_t" in item for item in re.sub(r"{.*?}", "", parameters).split(",")]
        for name, parameters in found
    }


@pytest.mark.parametrize("stand_in", ["tests/rig/nvml.c", "benchmarks/nvml.c"])
def test_each_function_takes_the_parameters_of_the_header(stand_in, tmp_path):
    ours, theirs = signatures(CHECKOUT / stand_in, tmp_path), signatures(CLIENT, tmp_path)
    assert "nvmlDeviceGetMemoryInfo_v2" in ours
    assert ours == {name: theirs.get(name) for name in ours}


def test_a_program_built_on_the_header_reads_what_the_stand_in_was_told(machine, tmp_path):
    called = set(re.findall(r"\bnvml\w+", CLIENT.read_text()))
    assert set(signatures(CHECKOUT / "tests/rig/nvml.c", tmp_path)) <= called
    machine.nvidia(2).split(1, [2])
    lists = {"compute": "11:5000000000 12:6000000000", "graphics": "13:7 14:8"}
    machine.set("nvidia:0", total=9000, reserved=500, used=2000, load=97, mode=3, ecc=4, throttle=64, **lists)
    machine.set("nvidia:0", energy=5_000_000_000, hw_thermal=6_000_000_000)
    library = machine.libraries / "nvidia/libnvidia-ml.so.1"
    compile_c("-Werror", "-Wno-deprecated-declarations", CLIENT, library, "-o", tmp_path / "client")
    result = subprocess.run([tmp_path / "client"], env=machine.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert dict(re.findall(r"^(\w+)=(.*)", result.stdout, re.M)) == {
        "driver": "550.90.07", "cuda": "12040", "count": "2", "index": "1", "error": "Stand-in error",
        "name": "NVIDIA H100 80GB HBM3", "uuid": uuid_of("nvidia:0"), "pci": "00000000:1A:00.0", "major": "9",
        "load": "97", "power": "71500", "limit": "700000", "temperature": "30", "temperature_v": "30",
        "mode": "3", "performance": "0", "ecc": "4", "throttle": "64", "events": "64",
        "mig": "1", "slots": "7", "gi": "9", "ci": "0", "energy": "5000000000", "hw_thermal": "6000000000",
        "memory": "9000 2500 6500", "memory_v2": "9000 500 2000 6500", "compute_v1": lists["compute"],
        **{f"{kind}_{version}": value for kind, value in lists.items() for version in ("v2", "v3")},
    }  # fmt: skip


def test_our_constants_are_the_headers():
    same = "NOT_SUPPORTED NO_PERMISSION NOT_FOUND DRIVER_NOT_LOADED LIBRARY_NOT_FOUND FUNCTION_NOT_FOUND"
    same += " GPU_IS_LOST RESET_REQUIRED UNKNOWN"
    constants = {
        **{f"NVML_ERROR_{name}": getattr(checks, name) for name in same.split()},
        "NVML_ERROR_OPERATING_SYSTEM": checks.BLOCKED_BY_SYSTEM,
        "NVML_ERROR_LIB_RM_VERSION_MISMATCH": checks.VERSION_MISMATCH,
        "nvmlClocksEventReasonGpuIdle": checks._IDLE,
        "nvmlClocksThrottleReasonHwSlowdown": checks._HARDWARE_SLOWDOWN,
        "nvmlClocksEventReasonSwThermalSlowdown": checks._SOFTWARE_THERMAL,
        "nvmlClocksThrottleReasonHwThermalSlowdown": checks._HARDWARE_THERMAL,
        "nvmlClocksThrottleReasonHwPowerBrakeSlowdown": checks._POWER_BRAKE,
        "NVML_FI_DEV_PERF_POLICY_THERMAL": nvml._SLOWDOWNS[0],
        "NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN": nvml._SLOWDOWNS[1],
        "NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN": nvml._SLOWDOWNS[2],
        "NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN": nvml._SLOWDOWNS[3],
        "NVML_VALUE_TYPE_UNSIGNED_LONG_LONG": nvml._UNSIGNED_LONG_LONG,
        "nvmlMemory_v2": read._MEMORY_V2,
        "NVML_COMPUTEMODE_PROHIBITED": read._PROHIBITED,
        "NVML_COMPUTEMODE_EXCLUSIVE_THREAD": read._EXCLUSIVE[0],
        "NVML_COMPUTEMODE_EXCLUSIVE_PROCESS": read._EXCLUSIVE[1],
    }
    claims = "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in constants.items())
    compile_c("-fsyntax-only", "-x", "c", "-", source=f"#include <nvml.h>\n{claims}")
