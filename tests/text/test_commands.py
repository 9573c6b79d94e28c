"""Advice, spelled for where it is read."""

import importlib.util
import json
import shlex
import subprocess
import sys
import zipfile

import pytest

from accel_widget.text import commands as spelling
from accel_widget.text.advice import (
    Advice,
    accel,
    pip,
    set_variable,
    setting,
    terminal,
    then_restart,
    unset_variable,
)
from accel_widget.text.commands import spell
from accel_widget.text.host import declare_host

from rig import CHECKOUT
from rig.install import new_python

PYTHON = shlex.quote(sys.executable)
REPLACE = pip("uninstall", "-y", "a"), pip("install", "-U", "b[c]")


@pytest.fixture(autouse=True)
def back_in_a_notebook():
    yield
    declare_host("ipython")


def sentence(host, *actions, prose="Do it:"):
    declare_host(host)
    return spell(Advice(prose, *actions))[0]


def lines(host, *actions, **options):
    declare_host(host)
    return spell(Advice("Do it:", *actions), **options)[1]


@pytest.fixture
def without_pip(monkeypatch, tmp_path):
    monkeypatch.setattr(spelling, "_can_use_pip", lambda: False)
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    monkeypatch.delenv("UV", raising=False)
    for name in ("PATH", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("action", "in_cell", "in_shell", "in_python"),
    [
        (pip("install", "a==1.*"), "%pip install 'a==1.*'", *[f"{PYTHON} -m pip install 'a==1.*'"] * 2),
        (set_variable("A", "a:*"), "%env A=a:*", "export A='a:*'", 'import os; os.environ["A"] = "a:*"'),
        (set_variable("A", ""), "%env A=", "export A=''", 'import os; os.environ["A"] = ""'),
        (
            unset_variable("A"),
            'import os; os.environ.pop("A", None)',
            "unset A",
            'import os; os.environ.pop("A", None)',
        ),
        (
            setting("interval", 0.5),
            "%config Accel.interval = 0.5",
            "export ACCEL_WIDGET_INTERVAL=0.5",
            'import os; os.environ["ACCEL_WIDGET_INTERVAL"] = "0.5"',
        ),
        (accel("doctor"), "%accel doctor", "accel-widget doctor", "accel_widget.diagnose()"),
        (accel("doctor", report=True), "%accel doctor --report", *["accel-widget doctor --report"] * 2),
        (
            accel("stop", 41, kill=True, yes=False),
            "%accel stop 41 --kill",
            *["accel-widget stop 41 --kill"] * 2,
        ),
        (
            accel("free", outputs=True),
            "%accel free --outputs",
            *["accel_widget.release_memory(outputs=True)"] * 2,
        ),
        (
            accel("pin", "nvidia:0,1-2", on_restart=True),
            "%accel pin nvidia:0,1-2 --on-restart",
            "accel-widget run nvidia:0,1-2 -- python your_script.py",
            'accel_widget.pin("nvidia:0,1-2", on_restart=True)',
        ),
        (
            accel("pin", "auto", count=1, min_free="1.5GiB"),
            "%accel pin auto -n 1 --min-free 1.5GiB",
            "accel-widget run auto -n 1 --min-free 1.5GiB -- python your_script.py",
            'accel_widget.pin("auto", count=1, min_free="1.5GiB")',
        ),
        (terminal("sudo modprobe nvidia"), *["sudo modprobe nvidia"] * 3),
    ],
)
def test_an_action_becomes_what_its_host_runs(action, in_cell, in_shell, in_python):
    for host, command in (("ipython", in_cell), ("shell", in_shell), ("python", in_python)):
        assert lines(host, action) == [command]


def test_only_a_host_with_a_kernel_is_told_to_restart_one():
    said = {}
    for host in ("marimo", "python", "shell"):
        declare_host(host)
        said[host], _ = spell(then_restart("Replace it", *REPLACE))
    assert said == {
        "marimo": "Replace it, then restart the kernel. In a terminal:",
        "python": "Replace it, then restart Python. In a terminal:",
        "shell": "Replace it, then restart Python:",
    }


@pytest.mark.parametrize("host", ["ipython", "marimo", "python", "shell", "run"])
def test_a_sentence_is_never_taken_for_a_command(host):
    prose = "It is held by %accel pin 0 (this kernel.ipynb)."
    assert sentence(host, prose=prose) == prose


@pytest.mark.parametrize("host", ["python", "marimo"])
def test_a_variable_is_changed_without_an_earlier_import(monkeypatch, host):
    monkeypatch.setattr("os.environ", environ := {"B": "1"})
    exec("\n".join(lines(host, set_variable("A", "os.x"), unset_variable("B"))), names := {})
    assert environ == {"A": "os.x"}
    assert ("os" in names) == (host == "python")  # marimo lets only one cell define a name.


def test_a_setting_outside_ipython_needs_a_restart():
    assert sentence("python", setting("timeout", 30)) == "Do it. Restart Python, and run this first:"


def test_prose_that_ends_in_a_full_stop_also_says_where_its_command_runs():
    assert sentence("marimo", pip("install", "a"), prose="Upgrade it.") == "Upgrade it. In a terminal:"


@pytest.mark.parametrize("host", ["ipython", "shell"])
def test_windows_gets_the_quotes_that_its_shell_removes(monkeypatch, host):
    monkeypatch.setattr(spelling, "_IS_WINDOWS", True)
    assert lines(host, *REPLACE)[-1].endswith('pip install -U "b[c]"')


@pytest.mark.parametrize(
    ("arguments", "upgraded"),
    [("jax jaxlib", "jax jaxlib"), ("a-b 'torch==2.*'", "a-b torch"), ("'a[b]' --extra-index-url u", "a")],
)
def test_uv_upgrades_only_what_is_named(without_pip, arguments, upgraded):
    (without_pip / "uv").touch(0o755)
    flags = " ".join(f"--upgrade-package {name}" for name in upgraded.split())
    [line] = lines("shell", pip("install", "-U", *shlex.split(arguments)))
    assert line.endswith(f"python' {flags} {arguments}")


def test_uv_run_with_installs_into_the_environment_that_lasts(monkeypatch, tmp_path):
    (tmp_path / ".venv").mkdir()
    for name in (".venv/pyvenv.cfg", "uv.lock", "uv"):
        (tmp_path / name).touch(0o755)
    (tmp_path / "pyvenv.cfg").write_text(f"uv = 0.13.15\nextends-environment = {tmp_path}/.venv\n")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "uv run undoes this" in sentence("ipython", pip("install", "a"))
    assert lines("ipython", pip("install", "a")) == [f"!uv pip install --python {tmp_path}/.venv a"]
    monkeypatch.setenv("VOILA_PREHEAT", "False")  # Visitors see none of the owner's folders.
    assert lines("ipython", pip("install", "a")) == ["!uv pip install a"]


@pytest.mark.parametrize("folder", ["", ".local/bin"])
def test_an_environment_without_pip_gets_uv_with_its_own_flags(without_pip, folder):
    file = without_pip / folder / "uv"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o755)
    uv, target = file if folder else "uv", "--python '/my env/bin/python'"
    commands = [f"{uv} pip uninstall {target} a", f"{uv} pip install {target} --upgrade-package b 'b[c]'"]
    assert lines("shell", *REPLACE) == commands
    assert lines("ipython", *REPLACE) == [f"!{command}" for command in commands]
    assert "/" not in "".join(lines("shell", *REPLACE, with_paths=False))


def test_without_any_installer_pip_is_put_in_once(without_pip):
    commands = lines("shell", *REPLACE)
    assert [command.partition(" -m ")[2] for command in commands] == [
        "ensurepip",
        "pip uninstall -y a",
        "pip install -U 'b[c]'",
    ]


def test_a_uv_project_is_told_that_its_lock_file_wins(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / ".venv"))
    (tmp_path / "uv.lock").touch()
    assert sentence("ipython", *REPLACE).count("uv run undoes this") == 1


@pytest.mark.slow
def test_the_commands_install_into_their_own_environment_as_they_are_pasted(tmp_path):
    python = new_python(tmp_path / "my env")
    with zipfile.ZipFile(tmp_path / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    env = {"PATH": "", "HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    # The tests' own pip is lent to it, since putting one in takes seconds.
    (tmp_path / "pip").symlink_to(importlib.util.find_spec("pip").submodule_search_locations[0])
    env["PYTHONPATH"] = f"{CHECKOUT / 'src'}:{tmp_path}"
    ask = """from accel_widget.text import advice, commands
print(*commands.spell(advice.Advice("", advice.pip("install", "tiny==1.*")))[1], sep="\\n")"""
    pasted = subprocess.check_output([python, "-c", ask], env=env)
    subprocess.run(["/bin/sh", "-ec", pasted], env=env, check=True, capture_output=True)
    subprocess.run([python, "-c", "import tiny"], env=env, check=True)


@pytest.mark.slow
def test_every_way_out_of_a_shell_or_a_script_is_without_magics(machine):
    machine.nvidia(2).torch(source="")
    machine.env["CUDA_VISIBLE_DEVICES"] = "7"
    script = """
import accel_widget as a
print(a.snapshot().findings, a.diagnose().findings)
try: a.pin("cpu")
except a.PinError as error: print(error)
"""
    commands = [
        ("-m", "accel_widget", *words.split()) for words in ("info", "info --json", "doctor --report")
    ]
    said = [
        subprocess.run([sys.executable, *command], env=machine.env, capture_output=True, text=True).stdout
        for command in (*commands, ("-c", script))
    ]
    for text in said:
        assert "CUDA_VISIBLE_DEVICES" in text
        assert not any(word in text for word in ("%pip", "%env", "%accel", "the kernel"))
    table, document, report, from_python = said
    assert "    export CUDA_VISIBLE_DEVICES=0,1" in table.splitlines()
    assert json.loads(document)["findings"][0]["command"] == "export CUDA_VISIBLE_DEVICES=0,1"
    assert sys.prefix not in report
    assert 'accel_widget.pin("none")' in from_python
