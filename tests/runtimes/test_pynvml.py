"""Real packages that take the place of nvidia-ml-py's module. scripts/runtimes/nvidia installs them."""

import shutil

import pynvml
import pytest

from rig import GIB, column
from rig.makers import installed

pytestmark = pytest.mark.runtimes

SHIPPED = """
import io, zipfile
from accel_widget.cluster.engine import visitor_with_package
print(*(name for name in zipfile.ZipFile(io.BytesIO(visitor_with_package()[2])).namelist() if "pynv" in name))
"""
# The probe searches the kernel's paths, so the tests' packages are replaced by links to all but one of them.
WITHOUT_OWN_FILE = """
import pathlib, sys, sysconfig
real, links = pathlib.Path(sysconfig.get_path("purelib")), pathlib.Path("../links").resolve()
links.mkdir()
for entry in real.iterdir():
    if entry.name != "pynvml.py":
        (links / entry.name).symlink_to(entry)
sys.path[sys.path.index(str(real))] = str(links)
"""


def install(machine, package):
    shutil.copytree(installed("nvidia") / package, machine.root / "site-packages", dirs_exist_ok=True)


@pytest.mark.parametrize("package", ["pynvml==11.4.1", "pynvml==11.5.3", "nvidia-ml-py3==7.352.0"])
def test_the_gpus_are_the_same_with_an_old_package_ahead_on_the_path(machine, package):
    machine.nvidia(2).set("nvidia:1", used=GIB, compute=f"{machine.start()}:{GIB}")
    before = machine.snapshot()
    install(machine, package)
    after = machine.snapshot()
    assert column(after, "state") == ["free", "busy"]
    assert (after["devices"], after["findings"]) == (before["devices"], [])


def test_the_file_beside_pynvmls_folder_is_read_here_and_sent_to_nodes(machine):
    install(machine.nvidia(1), "pynvml==11.4.1")
    own = shutil.copy(pynvml.__file__, machine.root / "site-packages")
    with open(own, "a") as file:
        file.write("\nnvmlDeviceGetName = lambda handle: 'From the file'\n")
    assert column(machine.snapshot(), "name") == ["From the file"]
    assert machine.python("-c", SHIPPED).split() == ["pynvml.py"]


@pytest.mark.parametrize("package", ["pynvml==11.4.1", "nvidia-ml-py3==7.352.0"])
def test_where_it_is_the_only_module_the_fix_names_it_and_needs_no_restart(machine, start_kernel, package):
    install(machine.nvidia(1), package)
    kernel = start_kernel()
    kernel.run(WITHOUT_OWN_FILE)
    (finding,) = kernel.snapshot()["findings"]
    name, _, version = package.partition("==")
    assert finding["message"].endswith(f"has taken the place of nvidia-ml-py: {name} {version}.")
    assert finding["fix"].splitlines()[1:] == [
        f"%pip uninstall -y {name}",
        "%pip install --force-reinstall nvidia-ml-py",
    ]
    shutil.copy(pynvml.__file__, machine.root / "site-packages/new")
    (machine.root / "site-packages/new").replace(machine.root / "site-packages/pynvml.py")
    assert column(kernel.snapshot(), "state") == ["free"]
