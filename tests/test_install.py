import subprocess
import zipfile

import pytest

from rig import CHECKOUT
from rig.install import new_python, pip

pytestmark = [pytest.mark.install, pytest.mark.timeout(900), pytest.mark.xdist_group("wheels")]
PLUGIN = "share/jupyter/labextensions/accel-widget"


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(machine, wheels, source):
    if source == "git" and not (CHECKOUT / ".git").exists():
        pytest.skip("not a git checkout")
    python = new_python(machine.root / "venv")
    (wheel,) = wheels.glob("accel_widget-*.whl")
    pip(
        python,
        "install",
        "--no-compile",
        "-f",
        wheels,
        wheel if source == "wheel" else f"git+{CHECKOUT.as_uri()}",
    )
    assert (machine.root / "venv" / PLUGIN / "plugin.js").exists()
    machine.nvidia(1)
    code = "%load_ext accel_widget\n%accel pin 0\n%accel\nimport accel_widget; print(accel_widget.__file__)"
    text = machine.python("-m", "IPython", "--HistoryManager.enabled=False", "-c", code, python=python)
    assert "free, pinned" in text
    assert str(machine.root / "venv") in text
    command = [machine.root / "venv/bin/accel-widget", "info"]
    assert "nvidia:0" in subprocess.check_output(command, env=machine.env, cwd=machine.notebooks, text=True)


def test_the_wheel_has_its_types_bundle_and_licence(wheels):
    with zipfile.ZipFile(next(wheels.glob("accel_widget-*.whl"))) as wheel:
        names = {name.rpartition("/")[2] for name in wheel.namelist()}
    assert {"py.typed", "widget.js", "widget.css", "LICENSE"} <= names


def test_a_wheel_from_the_sdist_installs_the_plugin_as_it_was_built(tmp_path):
    builder = new_python(tmp_path / "builder")
    pip(builder, "install", "--no-compile", "hatchling")
    build = [builder, "-m", "hatchling", "build", "--target", "sdist", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    pip(builder, "install", "--no-compile", "--no-deps", "--no-build-isolation", *tmp_path.glob("*.tar.gz"))
    assert files_in(tmp_path / "builder" / PLUGIN) == files_in(CHECKOUT / PLUGIN)
