"""Reads how many devices a launcher's command line asks for. Pure."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from accel_widget import log
from accel_widget.vendors import VENDORS

_TORCHRUN = ("--nproc-per-node",)
_MPI = ("-n", "-np", "--np", "--n", "--num-proc")
# The options that give the number of processes, with hyphens for underscores.
_COUNTS = {
    "torchrun": _TORCHRUN,
    "torch.distributed.run": _TORCHRUN,
    "torch.distributed.launch": _TORCHRUN,
    "accelerate": ("--num-processes",),
    "accelerate.commands.launch": ("--num-processes",),
    "deepspeed": ("--num-gpus", "--num-accelerators"),
    "mpirun": _MPI,
    "mpiexec": _MPI,
    "horovodrun": _MPI,
    **{name: options for vendor in VENDORS.values() for name, options in vendor.launchers.items()},
}
# With these, the processes run on other hosts too, on no device, or on devices of their own choice.
_ELSEWHERE = r"-H|--?(hosts?|hostfile|machinefile)|--(cpu|use-cpu|gpu-ids|include|exclude)"
_MENTION = "|".join(map(re.escape, _COUNTS))
_VARIABLE = r"\$?\{(\w+)\}|\$(\w+)"
_LONGEST = 20_000


class LauncherCall(NamedTuple):
    launcher: str
    # As it was typed.
    option: str
    processes: int
    # What the command itself sets, as in CUDA_VISIBLE_DEVICES=0,1 torchrun.
    variables: Mapping[str, str]


def last_command(cell: str) -> str | None:
    """The cell's last `!` command, if it may be a launcher. IPython keeps no other's exit code."""
    if "!" not in cell or not re.search(_MENTION, cell):
        return None
    from IPython.core.inputtransformer2 import TransformerManager  # A shell's commands do without IPython.

    tree = ast.parse(TransformerManager().transform_cell(re.sub(r"\A\s*%%time\s*\n", "", cell)))
    calls = sorted(
        ((node, command) for node in ast.walk(tree) if (command := _command(node)) is not None),
        key=lambda call: getattr(call[0], "lineno", 0),
    )
    if not calls:
        return None
    node, command = calls[-1]
    # Inside a branch it may not have run, and the code would then be that of an earlier command.
    return command if re.search(_MENTION, command) and (len(calls) == 1 or node in tree.body) else None


def _command(node: ast.AST) -> str | None:
    match node:
        case ast.Expr(
            ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), "system"), [ast.Constant(str(text))])
        ):
            return text
    return None


def parse(command: str, namespace: Mapping[str, object]) -> LauncherCall | None:
    """None for anything but a launcher with a plain number. No expression is evaluated a second time."""

    def value(match: re.Match[str]) -> str:
        found = namespace.get(match[1] or match[2])
        return str(found) if type(found) is int or type(found) is str else match[0]

    if len(command) > _LONGEST or not re.search(_MENTION, command):
        return None
    variables: dict[str, str] = {}
    for words in _simple_commands(re.sub(_VARIABLE, value, command)):
        for position, word in enumerate(words):
            name = word.rpartition("/")[2]
            if name in _COUNTS and (launch := _launch(name, words[position + 1 :], variables)):
                return launch
            if word in ("echo", "printf"):
                break
            if setting := re.fullmatch(r"([A-Z][A-Z0-9_]*)=(.*)", word):
                variables[setting[1]] = setting[2]
    return None


def _simple_commands(script: str) -> list[list[str]]:
    commands: list[list[str]] = []
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        commands.append([])
        try:
            for word in lexer:
                if word and not word.strip(";&|"):
                    commands.append([])
                else:
                    commands[-1].append(word)
        except ValueError:  # An open quote.
            log.swallowed()
            return []
    return commands


def _launch(name: str, arguments: Sequence[str], variables: Mapping[str, str]) -> LauncherCall | None:
    if _COUNTS[name] is _MPI and not any("python" in word or word.endswith(".py") for word in arguments):
        return None  # Most MPI programs use no accelerator.
    options: dict[str, tuple[str, str]] = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("-"):
            typed, equals, given = word.partition("=")
            options.setdefault(typed.replace("_", "-"), (typed, given if equals else following))
        elif word.endswith(".py"):  # The rest is the script's.
            break
    _, machines = options.get("--num-machines", ("", "1"))
    if machines != "1" or any(re.fullmatch(_ELSEWHERE, option) for option in options):
        return None
    typed, count = next((options[option] for option in _COUNTS[name] if option in options), ("", ""))
    is_plain = re.fullmatch(r"[1-9][0-9]{0,5}", count)
    return LauncherCall(name, typed, int(count), dict(variables)) if is_plain else None
