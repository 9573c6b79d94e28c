"""The report redacts what came from outside, and leaves our own words, versions and commands alone."""

import pytest

from accel_widget.doctor.report import markdown
from accel_widget.model import Device, Finding, Holder, Memory, Snapshot
from accel_widget.text.advice import Advice, pip, terminal
from accel_widget.text.outside import outside
from accel_widget.vendors.readings import DriverReport, no_card

NAMES = ["install", "2", "torch", "root", "gpu", "driver", "kernel", "pip", "fails", "machine", "A100", "550"]
MODEL = "NVIDIA A100-SXM4-80GB"
COMMAND = "%pip install --force-reinstall torch==2.9.1 --index-url https://download.pytorch.org/whl/cu126"
OURS = (
    Finding(
        "a",
        "error",
        "Importing torch fails: ImportError.",
        Advice("Restart the kernel.", pip(*COMMAND.split()[1:])),
    ),
    Finding(
        "b", "error", "torch 2.9.1 has no code for nvidia:0 (sm_80), only for sm_90.", "Restart the kernel."
    ),
    no_card("c", "NVIDIA"),
)


def report(name, *findings):
    holder = Holder(2**22 + 1, name, name, notebook=f"{name}.ipynb", script=f"{name}.py")
    device = Device("nvidia:0", "nvidia", 0, name=MODEL, holders=(holder,))
    drivers = [DriverReport("nvidia", versions=("driver 550.90.07", "CUDA 12.4"))]
    environ = {"USER": name, "JPY_SESSION_NAME": f"/work/{name}.ipynb"}
    return markdown(Snapshot(name, 0.0, False, Memory(), (device,), findings), drivers, environ)


@pytest.mark.parametrize("name", NAMES)
def test_no_user_host_notebook_or_program_garbles_our_own_text(name):
    text = report(name, *OURS)
    assert text == report("mkowalski", *OURS)
    assert "…" not in text.rpartition("\n")[0]
    assert f"Restart the kernel.\n  ```\n  {COMMAND}\n  ```\n- **error**" in text


@pytest.mark.parametrize("name", ["install", "root", "driver", "machine", "alice"])
def test_the_same_names_go_from_what_is_quoted(name):
    said = f"OSError: {name} quux {MODEL}, A100-SXM4-80GB ({name}) AM24900234 '{name}' in /home/{name}/x"
    text = report(
        name, Finding("a", "error", f"Importing torch fails: {outside(said)}.", "Restart the kernel.")
    )
    kept = f"OSError: … {MODEL}, A100-SXM4-80GB (…) … '…' …."
    assert f"Importing torch fails: {kept} Restart the kernel." in text


@pytest.mark.parametrize(
    "fix",
    [
        "Restart the kernel.\n%pip uninstall -y cupy-cuda11x cupy-cuda12x\n%pip install cupy-cuda12x==14.0.0",
        "Restart Python, and run this first:\npython -m pip install -U 'jax[cuda12]'",
        "Restart the kernel.\n!uv pip install 'torchvision==0.14.1' --index-url https://download.pytorch.org/whl/cu117",
        "Restart the kernel.\n%env CUDA_LAUNCH_BLOCKING=1\n%accel pin auto --min-free 20GiB --wait 10m",
        "Start the container with --shm-size=8g.",
        "Restart Python.\nexport ACCEL_WIDGET_TIMEOUT=30",
    ],
)
def test_a_fix_stays_whole(fix):
    text = report("carol", Finding("a", "error", "JAX_PLATFORMS='cpu' makes JAX keep to the CPU.", fix))
    assert "…" not in text.rpartition("\n")[0]


def test_a_command_is_not_escaped_but_loses_what_was_filled_in():
    commands = (
        "sudo modprobe /dev/nvidia* | ```",
        f"sudo usermod -aG render {outside('carol')}",
        "export LD_LIBRARY_PATH='/home/ann/lib'",
    )
    fix = Advice(
        "Run:",
        *map(terminal, commands),
        pip("install", "--index-url", "https://me:pw@repo.corp/simple", "torch"),
    )
    assert report("carol", Finding("a", "error", "It fails.", fix)).splitlines()[5:11] == [
        "  ````",
        f"  {commands[0]}",
        "  sudo usermod -aG render …",
        "  export LD_LIBRARY_PATH='…'",
        "  %pip install --index-url '…' torch",
        "  ````",
    ]
