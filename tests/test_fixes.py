"""Every text in the source that can become a fix or a note's advice: its commands can be pasted."""

import ast
import re
import subprocess

import pytest

from accel_widget.session.hosts import fit_to_host

from rig import CHECKOUT

SOURCE = CHECKOUT / "src/accel_widget"
# Where findings and notes are worded, besides any other file that makes one.
FOLDERS = ("vendors", "doctor", "frameworks", "probe", "pinning", "memory", "usage", "holders", "cluster")
MAKES_ONE = re.compile(r"\b(Finding|Note|with_commands|then_restart)\(")
COMMAND = re.compile(
    r"%(pip|accel|env|config) |(?<![\w%-])(pip3?|conda|apt|apt-get) (un)?install "
    r"|\b(sudo|srun|export|docker run) \S|\bsysctl \w+\."
    r"|\b(modprobe|systemctl|usermod|ioreg) [\w-]|\b\w+-smi (-\w|info\b|list\b|health\b)|os\.environ\["
    r"|\bdmesg \||![a-z]+run\b"
)
# What a command would take for further arguments.
PROSE = re.compile(r" (and|then|or|to|if|in|the|for) |[,:]$|[\w'`]\.$")


def texts(tree):
    """Each string, an f-string as a whole, but no docstring, pattern or table of patterns."""
    match tree:
        case ast.Expr(ast.Constant()) | ast.Call(ast.Attribute(ast.Name("re"))):
            return
        case ast.Call(ast.Name("KnownError")):
            return
        case ast.Constant(str(text)):
            yield tree.lineno, text
        case ast.JoinedStr(parts):
            yield tree.lineno, "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in parts)
        case _:
            for child in ast.iter_child_nodes(tree):
                yield from texts(child)


def is_inside_a_sentence(line):
    if (found := COMMAND.search(line)) is None:
        return False
    return line[: found.start()].strip() not in ("", "import os; del", "import os;") or bool(
        PROSE.search(line)
    )


@pytest.mark.parametrize(
    ("line", "is_wrong"),
    [
        ("Run %pip install torch and then restart the kernel.", True),
        ("%pip install -U 'jax[{}]' and {}", True),
        ("`%accel info` shows every device.", True),
        ("%accel free drops it.", True),
        ("This one needs a reset (sudo nvidia-smi -r) or a reboot.", True),
        ("Compare with amd-smi list", True),
        ("%pip install 'torch==2.9.*'", False),
        ("sudo dmesg | grep NVRM", False),
        ("The driver turned npu-smi away.", False),
    ],
)
def test_a_command_inside_a_sentence_is_told_from_one_alone(line, is_wrong):
    assert is_inside_a_sentence(line) is is_wrong


@pytest.fixture(scope="module")
def lines():
    lines = []
    for file in sorted(SOURCE.rglob("*.py")):
        source, name = file.read_text(encoding="utf-8"), file.relative_to(SOURCE)
        if name.parts[0] in FOLDERS or MAKES_ONE.search(source):
            found = texts(ast.parse(source))
            lines += [(f"{name}:{number}", line) for number, text in found for line in text.split("\n")]
    return lines


def test_no_command_stands_inside_a_sentence(lines):
    assert sum(bool(COMMAND.match(line)) for _, line in lines) > 40
    wrong = [f"{place}: {line}" for place, line in lines if is_inside_a_sentence(line)]
    assert not wrong, "\n".join(wrong)


def magics(lines):
    """With a value in each blank. `%accel vars` is advised only under a cell."""
    found = {line.strip() for _, line in lines if re.match(r" *%(pip|env|config|accel) (?!vars)", line)}
    return [re.sub(r"(\{\w*\})+", "1", line) for line in found]


@pytest.mark.parametrize("host", ["shell", "python", "marimo"])
def test_every_magic_becomes_a_command_of_each_other_host(lines, host):
    for_shell = []
    for magic in magics(lines):
        prose, command = fit_to_host(f"Do it:\n{magic}", host).split("\n")
        assert "%" not in command
        if command.startswith(("accel_widget.", "import os; ", "__import__")):
            [statement] = ast.parse(command.removeprefix("import os; ")).body
            assert isinstance(statement, ast.Assign) or isinstance(statement.value, ast.Call)
            # A shell has no pin to undo, no memory to free, and has joined no cluster.
            assert host != "shell" or re.match("%accel (unpin|free|cluster)", magic)
        else:
            assert re.match(r"export \w+=|accel-widget \w|.* -m pip ", command)
            assert ("terminal" in prose) == (host != "shell")
            for_shell.append(command)
    assert len(for_shell) > 15
    subprocess.run(["sh", "-nc", "\n".join(for_shell)], check=True)
