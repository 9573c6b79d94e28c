import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from accel_widget.text.host import declare_host

# Tests that call our code in this process read its advice as a notebook would show it.
declare_host("ipython")

from rig import CHECKOUT
from rig.doctor import Doctor
from rig.holders import Holders
from rig.install import pip
from rig.kernel import Kernel
from rig.machine import Machine, compile_libraries
from rig.real_torch import CONTAINERS, Gpu, compile_runtime
from rig.server import Server

# A shell starts a background job with SIGINT ignored, and the commands that we test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Nothing that runs in this process, or inherits its environment, may reach the developer's own history.
os.environ["XDG_STATE_HOME"] = os.path.join(tempfile.gettempdir(), f"accel-widget-tests-{os.getpid()}")

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=300, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    compile_libraries(folder)
    return folder


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The project's wheel, built without Node, beside those of all that it and JupyterLab need."""
    folder = tmp_path_factory.mktemp("wheels")
    pip(sys.executable, "wheel", "--wheel-dir", folder, f"{CHECKOUT}[lab]")
    return folder


@pytest.fixture
def machine(libraries):
    # Not tmp_path, whose names are too long for the kernel's sockets.
    folder = Path(tempfile.mkdtemp(prefix="accel")).resolve()
    machine = Machine(folder, libraries)
    yield machine
    machine.close()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def doctor(machine):
    return Doctor(machine)


@pytest.fixture
def holders(machine):
    holders = Holders(machine)
    yield holders
    holders.close()


@pytest.fixture
def start_kernel(machine):
    kernels = []

    def start(*arguments, load=True, **env):
        kernels.append(Kernel(machine, *arguments, **env))
        if load:
            kernels[-1].run("%load_ext accel_widget\n%config Accel.interval = 0.2")
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def server(machine):
    server = Server(machine)
    yield server
    server.close()


# A real GPU serves one test at a time.
_ON_HARDWARE = pytest.mark.hardware, pytest.mark.slow, pytest.mark.xdist_group("gpu")


@pytest.fixture(scope="session")
def cuda_runtime(libraries):
    compile_runtime(libraries)


@pytest.fixture(
    params=[pytest.param("stand-in", marks=pytest.mark.runtimes), pytest.param("real", marks=_ON_HARDWARE)]
)
def gpu(request, machine):
    """Under torch's CUDA build: the stand-in driver with `-m runtimes`, and a real GPU with `-m hardware`."""
    if request.param == "stand-in":
        request.getfixturevalue("cuda_runtime")
    gpu = Gpu(machine, is_real=request.param == "real")
    yield gpu
    gpu.close()


@pytest.fixture(params=["no container", *CONTAINERS])
def any_gpu(request, gpu):
    """On a host, and in a container with each kind of driver."""
    if request.param in CONTAINERS:
        gpu.contain(request.param)
    return gpu
