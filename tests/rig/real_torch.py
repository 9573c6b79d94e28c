"""One GPU under the real CUDA build of torch: a real GPU, or the stand-in driver with cudart.c."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rig import CHECKOUT, GIB, MIB, until
from rig.kernel import Kernel
from rig.machine import HERE
from rig.makers import installed

RUNTIME = CHECKOUT / ".runtimes/cuda-torch"
# How a driver lists the processes of a container: see nvml.c.
CONTAINERS = ("own", "host", "none", "zero")
SETUP = """
import gc, os, subprocess, sys, time, torch, accel_widget
def gib(count):
    return torch.empty(int(count * 2**30), dtype=torch.uint8, device="cuda")
"""
# Takes each size that is given, half a second apart, and then waits for its input to end. It starts faster
# than torch does.
HOLD = """
import ctypes, sys, time
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
for size in sys.argv[1:]:
    assert cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(int(size))) == 0
    time.sleep(0.5)
print(flush=True)
sys.stdin.read()
"""
_READ_DRIVER = """
import pynvml
pynvml.nvmlInit()
memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.nvmlMemory_v2)
print("\\n", memory.used, memory.free)
"""


def near(count, slack=128 * MIB):
    """A driver keeps a few MiB for itself, and a gauge's fractions are rounded."""
    return pytest.approx(count, abs=slack)


def shares(frame, kinds=("own", "cache", "runtime")):
    """The bytes that the first card's gauge draws for this notebook, by title."""
    card = frame["view"]["cards"][0]
    return {s["title"]: s["fraction"] * card["gauge"]["total"] for s in card["shares"] if s["kind"] in kinds}


def blue(frame):
    return sum(shares(frame).values())


def compile_runtime(libraries):
    [headers] = installed("cuda-torch").glob("lib/python*/site-packages/nvidia/cu13/include")
    drivers = [libraries / "nvidia" / name for name in ("libcuda.so.1", "libnvidia-ml.so.1")]
    _compile(f"-I{headers}", HERE / "cudart.c", *drivers, "-o", libraries / "libcudart.so")


def _compile(*arguments):
    subprocess.run(["cc", "-shared", "-fPIC", "-w", *arguments], check=True)


class Gpu:
    """It is nvidia:0, and nothing else may be using it."""

    def __init__(self, machine, *, is_real):
        self.machine, self.is_real = machine, is_real
        self.python = RUNTIME / "bin/python"
        self.pids = None
        self.wrapper = ()  # Runs a command where the notebooks are.
        self._kernels, self._strangers, self._container = [], [], None
        if is_real:
            if not (shutil.which("nvidia-smi") and os.path.exists("/dev/nvidiactl")):
                pytest.skip("this machine has no NVIDIA GPU")
            if not self.python.exists():
                if not importlib.util.find_spec("transformers"):
                    pytest.skip("run scripts/runtimes/cuda-torch first")
                self.python = Path(sys.executable)
            machine.env = os.environ | {name: machine.env[name] for name in ("HOME", "TMPDIR")}
        else:
            machine.nvidia(1).nvidia_smi().real_torch().set("cuda", holds=1)
            machine.set("nvidia", version="580.95.05", cuda=13000)
            machine.env["LD_PRELOAD"] = str(machine.libraries / "libcudart.so")
        machine.env |= {"USE_HUB_KERNELS": "0", "HF_HUB_OFFLINE": "1"}
        (machine.notebooks / "hold.py").write_text(HOLD)

    def contain(self, pids):
        """From now on, notebooks start in a real PID namespace. `pids` is one of CONTAINERS."""
        if self.is_real and os.geteuid():
            pytest.skip("only root can make a container")
        self.pids = pids
        command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "cat"]
        self._container = subprocess.Popen(command, stdin=subprocess.PIPE)
        [first] = until(psutil.Process(self._container.pid).children)
        until(lambda: first.name() == "cat")
        enter = shutil.which("nsenter"), f"--target={first.pid}", "--pid", "--mount"
        self.wrapper = (*enter, f"--wd={self.machine.notebooks}")
        if not self.is_real:
            self.machine.contain()
            self.machine.set("cuda", pids=pids)
        elif pids != "own":
            self._imitate_an_older_driver(pids)

    def _imitate_an_older_driver(self, pids):
        code = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1'); print(open('/proc/self/maps').read())"
        real = next(word for word in self.machine.python("-c", code).split() if "libnvidia-ml" in word)
        folder = self.machine.root
        # Linking to this name makes the real library answer every other call.
        _compile("-xc", os.devnull, f"-Wl,-soname,{real}", "-o", folder / "real.so")
        source = f'-DKIND="{pids}"', f'-DREAL="{real}"', HERE / "nvml_pids.c"
        _compile(*source, "-Wl,--no-as-needed", folder / "real.so", "-o", folder / "libnvidia-ml.so.1")
        self.machine.env["LD_LIBRARY_PATH"] = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"

    def kernel(self, setup=SETUP, *, load=True, **env):
        """With the extension loaded and torch imported. CUDA has not started."""
        self._kernels.append(kernel := Kernel(self.machine, wrapper=self.wrapper, python=self.python, **env))
        if load:
            kernel.run("%load_ext accel_widget\n%config Accel.interval = 0.2")
        kernel.run(setup)
        return kernel

    def run(self, *arguments):
        """The output of Python, run where the notebooks are."""
        command, options = (
            [*self.wrapper, self.python, *arguments],
            {"cwd": self.machine.notebooks, "text": True},
        )
        return subprocess.run(command, env=self.machine.env, stdout=subprocess.PIPE, **options).stdout

    def stranger(self, gib):
        """Someone else's process, outside any container. `communicate()` ends it."""
        command = [self.python, "-c", HOLD, str(int(gib * GIB))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._strangers.append(process := subprocess.Popen(command, env=self.machine.env, **pipes))
        process.stdout.readline()
        return process

    def leave(self, gib):
        """A stranger takes all but about so much, as if the GPU were a small one."""
        return self.stranger(self.memory()[1] / GIB - gib)

    def memory(self):
        """The bytes used and free, straight from the driver."""
        output = subprocess.run([self.python, "-c", _READ_DRIVER], env=self.machine.env, capture_output=True)
        used, free = output.stdout.split()[-2:]
        return int(used), int(free)

    def close(self):
        for kernel in self._kernels:
            kernel.close()
        for process in filter(None, (*self._strangers, self._container)):
            if process.returncode is None:
                process.communicate(timeout=30)
        if self.is_real:  # A real driver takes a moment to get the memory back.
            until(lambda: self.memory()[0] < 128 * MIB)
