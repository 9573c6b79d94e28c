"""Machines on which a maker's own implementation takes the place of our stand-in.

Each function sets one up, and returns the command under which a program must run there.
"""

import os
import shutil
import subprocess
import sys

import pytest

from rig import CHECKOUT
from rig.vendors import intel, tpu


def installed(name):
    folder = CHECKOUT / ".runtimes" / name
    assert (folder / "built").exists(), f"Run scripts/runtimes/{name} first."
    return folder


def command(machine, wrapper, *arguments):
    """Runs `accel-widget ARGUMENTS`, whatever its exit status."""
    result = subprocess.run(
        [*wrapper, sys.executable, "-m", "accel_widget", *arguments],
        env=machine.env,
        cwd=machine.notebooks,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.stderr == "" or (arguments[0] == "verify" and "Traceback" not in result.stderr)
    return result


def nvml_stub(machine):
    """A card whose driver is missing, as NVIDIA's stub always says."""
    machine.pci("0000:01:00.0", "0x10de")
    machine.env["LD_LIBRARY_PATH"] = str(installed("nvidia") / "stub")
    return ()


def libcuda(machine):
    """The stand-in NVML lists two GPUs, of which the real libcuda finds none."""
    if os.path.exists("/dev/nvidia0"):
        pytest.skip("needs a machine without an NVIDIA GPU")
    machine.nvidia(2)
    real = installed("nvidia") / "conda/cuda-compat"
    machine.env["LD_LIBRARY_PATH"] = f"{real}:{machine.env['LD_LIBRARY_PATH']}"
    return ()


def level_zero(machine):
    """A card on the bus, and a recent loader without a compute driver."""
    return _loader(machine, installed("level-zero") / "conda/lib")


def debians_level_zero(machine):
    return _loader(machine, installed("level-zero") / "debian/usr/lib/x86_64-linux-gnu")


def _loader(machine, folder):
    intel.on_bus(machine, 0, intel.ARC)
    machine.env["LD_LIBRARY_PATH"] = str(folder)
    return ()


def tpu_info(machine):
    """Four chips whose holder serves Google's protobufs. With no network, nothing can reach a cloud."""
    unshare = shutil.which("unshare")
    assert unshare, "Without unshare, tpu-info could reach a cloud's metadata service."
    nodes = ",".join(f"{machine.root}{node}" for node in tpu.host(machine))
    offline = (unshare, "-n", *(["--map-root-user"] if os.getuid() else []))
    return (
        *offline,
        installed("tpu-info") / "bin/python",
        "-I",
        CHECKOUT / "tests/rig/tpu_workload.py",
        nodes,
    )


def gvisor(machine):
    """The real sandbox, with its own /proc and /sys."""
    runsc = (installed("gvisor") / "debian/usr/bin/runsc", f"--root={machine.root.parent}/runsc")
    options = (
        "--platform=ptrace",
        "--network=none",
        "--ignore-cgroups",
        *(["--rootless"] if os.getuid() else []),
    )
    wrapper = (*runsc, *options, "do")
    trial = subprocess.run([*wrapper, "/bin/true"], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        pytest.skip(f"runsc cannot run here: {trial.stderr.strip()[-300:]}")
    for name in ("proc", "sys"):
        shutil.rmtree(machine.root / name, ignore_errors=True)
        (machine.root / name).symlink_to(f"/{name}")
    return wrapper


def gvisor_with_nvml_stub(machine):
    """A GPU image in a sandbox that was given no GPU."""
    machine.env["LD_LIBRARY_PATH"] = str(installed("nvidia") / "stub")
    return gvisor(machine)
