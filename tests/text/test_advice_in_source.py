"""No sentence in the source has a command inside it, which no host could spell and nobody could paste."""

import ast
import re

import pytest

from rig import CHECKOUT

SOURCE = CHECKOUT / "src/accel_widget"
# Where findings and notes are worded, besides any other file that makes one.
FOLDERS = ("vendors", "doctor", "frameworks", "probe", "pinning", "memory", "usage", "holders", "cluster")
# These spell commands, or have the help of one host.
FRONT_ENDS = ("text", "ipython", "cli")
MAKES_ONE = re.compile(r"\b(Finding|Note|Advice|then_restart)\(")
COMMAND = re.compile(
    r"%(pip|accel|env|config) |(?<![\w%-])(pip3?|conda|apt|apt-get) (un)?install "
    r"|\b(sudo|srun|export|docker run) \S|\bsysctl \w+\."
    r"|\b(modprobe|systemctl|usermod|ioreg) [\w-]|\b\w+-smi (-\w|info\b|list\b|health\b)|os\.environ\["
    r"|\bdmesg \||![a-z]+run\b"
)


def texts(tree):
    """Each string, an f-string as a whole, but no docstring, pattern or action."""
    match tree:
        case ast.Expr(ast.Constant()) | ast.Call(ast.Attribute(ast.Name("re"))):
            return
        # A ToolError says which of our own calls went wrong, and advises nothing.
        case ast.Call(ast.Name("KnownError" | "ToolError" | "terminal" | "python" | "metric_failed")):
            return
        case ast.Constant(str(text)):
            yield tree.lineno, text
        case ast.JoinedStr(parts):
            yield tree.lineno, "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in parts)
        case _:
            for child in ast.iter_child_nodes(tree):
                yield from texts(child)


@pytest.mark.parametrize(
    ("line", "is_wrong"),
    [
        ("Run %pip install torch and then restart the kernel.", True),
        ("%pip install -U 'jax[{}]' and {}", True),
        ("`%accel info` shows every device.", True),
        ("%accel free drops it.", True),
        ("This one needs a reset (sudo nvidia-smi -r) or a reboot.", True),
        ("Compare with amd-smi list", True),
        ("The driver turned npu-smi away.", False),
    ],
)
def test_a_command_inside_a_sentence_is_told_from_the_name_of_a_tool(line, is_wrong):
    assert bool(COMMAND.search(line)) is is_wrong


@pytest.fixture(scope="module")
def lines():
    lines = []
    for file in sorted(SOURCE.rglob("*.py")):
        source, name = file.read_text(encoding="utf-8"), file.relative_to(SOURCE)
        if name.parts[0] in FOLDERS or (name.parts[0] not in FRONT_ENDS and MAKES_ONE.search(source)):
            found = texts(ast.parse(source))
            lines += [(f"{name}:{number}", line) for number, text in found for line in text.split("\n")]
    return lines


def test_no_command_stands_inside_a_sentence(lines):
    assert len(lines) > 1000
    wrong = [f"{place}: {line}" for place, line in lines if COMMAND.search(line)]
    assert not wrong, "\n".join(wrong)
