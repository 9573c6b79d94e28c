"""What we advise is pasted into each host, and run there."""

import ast
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from accel_widget.text.advice import Advice, accel, pip, set_variable, setting, unset_variable
from accel_widget.text.commands import spell
from accel_widget.text.host import declare_host

from rig import CHECKOUT
from rig.machine import uuid_of

pytestmark = pytest.mark.slow

AWKWARD = ["", "0,1", "a b", " a", "$HOME", "{sys}", "it's", '"a"', "a\\b", "*;a#b", "`id`", "模型", "a=b"]
DEVICES = ["nvidia:0,1-2", f"{uuid_of('nvidia:2')},0"]
# For the arguments and options that the source works out. No process has that PID.
VALUES = {
    "pin": DEVICES,
    "stop": [2**22 + 1],
    "count": [2],
    "min_free": ["1.5GiB"],
    "device": ["cpu"],
    "help": ["pin"],
    "history": ["previous"],
    "output": ["run.json"],
}
# Only the magic, or the note under a cell, advises them.
ONLY_IN_A_CELL = ("vars", "help")
SAY = "import json, os; print(json.dumps([os.environ.get(name) for name in {names}]))"


def advised_commands():
    """Each call of accel() in the source, with awkward values for whatever is no constant there."""

    def values(node, name):
        return [node.value] if isinstance(node, ast.Constant) else VALUES.get(name, [True])

    found = set()
    for file in (CHECKOUT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Name("accel"), [ast.Constant(name), *given], keywords):
                    options = {keyword.arg: values(keyword.value, keyword.arg)[0] for keyword in keywords}
                    arguments = [[value] for value in values(given[0], name)] if given else [[]]
                    found |= {accel(name, *argument, **options) for argument in arguments}
    return sorted(found, key=repr)


class Host:
    """`paste` runs the lines of some actions and then a line of Python, and returns all that was said."""

    def __init__(self, name, machine, start_kernel):
        self.name, self._machine = name, machine
        self._kernel = start_kernel() if name == "ipython" else None

    def paste(self, *actions, then="pass"):
        declare_host(self.name)
        try:
            lines = spell(Advice("Run:", *actions))[1]
        finally:
            declare_host("ipython")
        if self._kernel:
            cell = self._kernel.attempt("\n".join([*lines, then]))
            return cell.text + ("{ename}: {evalue}".format(**cell.error) if cell.error else "")
        if lines[0].startswith(("accel_widget.", "import os; ", "__import__")):
            command = [sys.executable, "-c", "\n".join(["import accel_widget", *lines, then])]
        else:
            command = ["sh", "-c", "\n".join([*lines, shlex.join([sys.executable, "-c", then])])]
        options = {"env": self._machine.env, "cwd": self._machine.notebooks, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        return done.stdout + done.stderr


@pytest.fixture(params=["ipython", "marimo", "python", "shell", "run"])
def host(request, machine, start_kernel):
    machine.nvidia(3)
    (machine.root / "bin/accel-widget").symlink_to(Path(sys.executable).with_name("accel-widget"))
    for program in ("python", "COMMAND"):
        machine.tool(program, "import os; print('It sees', os.environ['CUDA_VISIBLE_DEVICES'])")
    machine.package(
        "pip", "1", files={"pip/__init__.py": "", "pip/__main__.py": "import sys; print(sys.argv[1:])"}
    )
    return Host(request.param, machine, start_kernel)


def test_every_command_of_ours_that_is_advised_runs(host):
    commands = advised_commands()
    assert len(commands) > 15
    for action in commands:
        name = action.words[0]
        if host.name != "ipython" and name in ONLY_IN_A_CELL:
            continue
        said = host.paste(action)
        # A command that was understood can still be refused, for a reason of this machine's.
        refusals = (
            "is not listed on any accelerator",
            "has not joined a cluster",
            "no identity that outlasts",
            "No earlier run is recorded",
        )
        if not any(reason in said for reason in refusals):
            assert not any(word in said for word in ("Error", "error:", "sage:", "not found")), (action, said)


@pytest.mark.parametrize(("devices", "mask"), [(DEVICES[0], "0,1,2"), (DEVICES[1], "2,0")])
def test_an_advised_pin_gives_the_devices_that_it_names(host, devices, mask):
    said = host.paste(accel("pin", devices), then=SAY.format(names=["CUDA_VISIBLE_DEVICES"]))
    assert f"It sees {mask}\n" in said if host.name in ("shell", "run") else f'["{mask}"]' in said


def test_a_variable_gets_exactly_its_value(host):
    names = [f"V{number}" for number in range(len(AWKWARD))]
    actions = [*map(set_variable, names, AWKWARD), unset_variable("LANG")]
    said = host.paste(*actions, then=SAY.format(names=[*names, "LANG"]))
    assert json.loads(said.splitlines()[-1]) == [*AWKWARD, None]


def test_a_setting_takes_effect(host):
    then = "from accel_widget.session.kernel import session; print(session().settings.timeout)"
    assert host.paste(setting("timeout", 30), then=then).strip() == "30.0"


def test_pip_gets_exactly_its_arguments(host):
    arguments = [
        "install",
        "jax[cuda12]",
        "torch==2.9.*",
        "ray>=2.49",
        "--index-url",
        "https://example.org/a?b&c",
    ]
    assert str(arguments) in host.paste(pip(*arguments))
