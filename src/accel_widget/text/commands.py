"""Spells advice for the host where it is read: as magics, as Python, or as lines for a shell.

An install names this Python's own installer, since a `pip` on PATH may be another environment's. The reader
thread spells advice too, so the installer is told from files, without an import.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from accel_widget import log
from accel_widget.text.advice import Action, Advice
from accel_widget.text.host import Host, current_host, has_visitors, the_kernel
from accel_widget.text.outside import printable

# The function that does what a command does.
_FUNCTIONS = {
    "pin": "pin",
    "unpin": "unpin",
    "free": "release_memory",
    "info": "snapshot",
    "doctor": "diagnose",
    "history": "history",
    "cluster": "cluster_snapshots",
}
# These act on a process that lives on, so `accel-widget` does not have them.
_NOT_IN_A_SHELL = ("unpin", "free", "cluster")
# No function prints these forms.
_PRINTED_FORMS = ("json", "csv", "report", "list", "output")
SHORT_FLAGS = {"count": "-n", "output": "-o"}
# %env fills in {name} and $name, and strips the value.
_PLAIN_VALUE = r"[A-Za-z0-9_,.:;/*=+-]*"
_UV_PROJECT = "uv run undoes this unless pyproject.toml asks for the same"

_IS_WINDOWS = os.name == "nt"
# Where uv's own installer puts it. A kernel that a service started seldom has these on its PATH.
_UV_FOLDERS = ("~/.local/bin", "~/.cargo/bin")


def variable_for(setting: str) -> str:
    return f"ACCEL_WIDGET_{setting.upper()}"


def spell(advice: Advice, *, with_paths: bool = True) -> tuple[str, list[str]]:
    """The sentence, and a line to paste for each action. Safe in the reader thread.

    What will be published goes without this machine's paths.
    """
    if not advice.actions:
        return printable(advice.sentence), []
    host = current_host()
    with_paths = with_paths and not has_visitors()
    lines = [_line(action, host, with_paths) for action in advice.actions]
    if any(action.kind == "pip" for action in advice.actions):
        lines = [*_pip_preparation(in_cell=host == "ipython", with_paths=with_paths), *lines]
    return printable(_introduction(advice, host)), [printable(line) for line in lines]


def command(action: Action) -> str:
    """One of our own commands, to stand by itself."""
    return printable(_our_command(action, current_host()))


def _introduction(advice: Advice, host: Host) -> str:
    """The sentence, with what the user must know to run its actions here."""
    first = advice.actions[0]
    opening = advice.sentence.rstrip(":.")
    whole = opening
    if host in ("marimo", "python"):
        if first.kind == "pip" or (first.kind == "accel" and _has_no_function(first)):
            whole += ". In a terminal"
        elif first.kind == "setting":  # Its variable has been read already.
            whole += f". Restart {the_kernel()}, and run this first"
    if first.kind == "pip" and _is_uv_project():
        whole += f" ({_UV_PROJECT})"
    if whole == opening:
        return advice.sentence
    return f"{whole}:"


def _line(action: Action, host: Host, with_paths: bool) -> str:
    match action.kind, action.words:
        case "accel", _:
            return _our_command(action, host)
        case "pip", arguments:
            return pip_command(arguments, in_cell=host == "ipython", with_paths=with_paths)
        case "setting", (name, value) if host == "ipython":
            return f"%config Accel.{name} = {value}"
        case "setting", (name, value):
            return _set_variable(variable_for(name), value, host)
        case "variable", (name, value):
            return _set_variable(name, value, host)
        case "variable", (name,) if host in ("shell", "run"):
            return f"unset {name}"
        case "variable", (name,):
            return f"{_environ(host)}.pop({_literal(name)}, None)"
    return action.words[0]


def _set_variable(name: str, value: str, host: Host) -> str:
    if host in ("shell", "run"):
        return f"export {name}={shlex.quote(value)}"
    if host == "ipython" and re.fullmatch(_PLAIN_VALUE, value):
        return f"%env {name}={value}"
    return f"{_environ(host)}[{_literal(name)}] = {_literal(value)}"


def _environ(host: Host) -> str:
    if host == "marimo":  # It lets only one cell import a name.
        return '__import__("os").environ'
    return "import os; os.environ"


def _literal(value: str | int) -> str:
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)  # For its double quotes.
    return repr(value)


def _our_command(action: Action, host: Host) -> str:
    name, *argument = action.words
    if host == "ipython":
        return " ".join(["%accel", name, *argument, *_flags(action)])
    is_for_a_shell = host in ("shell", "run") and name not in _NOT_IN_A_SHELL
    if not (is_for_a_shell or _has_no_function(action)):
        keywords = [f"{option}={_literal(value)}" for option, value in action.options]
        return f"accel_widget.{_FUNCTIONS[name]}({', '.join([*map(_literal, argument), *keywords])})"
    if name != "pin":
        return shlex.join(["accel-widget", name, *argument, *_flags(action)])
    # A shell cannot be pinned, but a command can. A job's log is no place for that command's secrets.
    flags = [flag for flag in _flags(action) if flag != "--on-restart"]
    program = "COMMAND" if host == "run" else "python your_script.py"
    return f"{shlex.join(['accel-widget', 'run', *argument, *flags])} -- {program}"


def _has_no_function(action: Action) -> bool:
    return action.words[0] not in _FUNCTIONS or any(name in _PRINTED_FORMS for name, _ in action.options)


def _flags(action: Action) -> list[str]:
    words = []
    for name, value in action.options:
        words.append(SHORT_FLAGS.get(name) or f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return words


def pip_command(arguments: Sequence[str], *, in_cell: bool, with_paths: bool) -> str:
    """What does `pip ARGUMENTS` to this environment, from an IPython cell or else from any terminal."""
    if in_cell and _can_use_pip():
        return f"%pip {_shell_line(arguments)}"
    sign = "!" if in_cell else ""
    if _can_use_pip() or (uv := _find_uv()) is None:
        return sign + _shell_line([_python(with_paths), "-m", "pip", *arguments])
    verb, *rest = _for_uv(arguments)
    if not with_paths:
        return sign + _shell_line(["uv", "pip", verb, *rest])
    return sign + _shell_line([uv, "pip", verb, "--python", _lasting_environment() or sys.executable, *rest])


def _pip_preparation(*, in_cell: bool, with_paths: bool) -> list[str]:
    """What must run first where there is no installer, as in a conda or pixi environment without pip."""
    if _can_use_pip() or _find_uv():
        return []
    sign = "!" if in_cell else ""
    return [sign + _shell_line([_python(with_paths), "-m", "ensurepip"])]


def _is_uv_project() -> bool:
    """Its environment is put back to its lock file by every `uv run`."""
    project, name = os.path.split(_lasting_environment() or sys.prefix)
    return name == ".venv" and os.path.isfile(os.path.join(project, "uv.lock"))


def _can_use_pip() -> bool:
    folders = (folder for folder in list(sys.path) if isinstance(folder, str))
    has_pip = any(os.path.isfile(os.path.join(folder, "pip", "__main__.py")) for folder in folders)
    return has_pip and _lasting_environment() is None


def _lasting_environment() -> str | None:
    """`uv run --with jupyter` lays an environment over the user's own, and deletes it at the end."""
    settings = ""
    with log.suppress(OSError):
        settings = Path(sys.prefix, "pyvenv.cfg").read_text(encoding="utf-8", errors="replace")
    found = re.search(r"^extends-environment = (.+)", settings, re.M)
    return found[1] if found and os.path.isfile(os.path.join(found[1], "pyvenv.cfg")) else None


def _find_uv() -> str | None:
    if shutil.which("uv"):
        return "uv"
    folders = (os.path.dirname(sys.executable), *map(os.path.expanduser, _UV_FOLDERS))
    # `uv run` leaves its own path in UV.
    places = (os.environ.get("UV", ""), *(os.path.join(folder, "uv") for folder in folders))
    return next(filter(None, map(shutil.which, filter(None, places))), None)


def _for_uv(arguments: Sequence[str]) -> list[str]:
    """uv never asks, so it takes no -y. Its -U would upgrade every dependency too, and so replace torch."""
    verb, *rest = (word for word in arguments if word not in ("-y", "-U"))
    upgrades = []
    if "-U" in arguments:
        for requirement in takewhile(lambda word: not word.startswith("--"), rest):
            upgrades += ["--upgrade-package", re.split(r"[^\w.-]", requirement)[0]]
    return [verb, *upgrades, *rest]


def _python(with_paths: bool) -> str:
    return sys.executable if with_paths else "python"


def _shell_line(words: Sequence[str]) -> str:
    if not _IS_WINDOWS:
        return shlex.join(words)
    # cmd.exe, which also runs %pip, hands single quotes on to pip.
    return " ".join(word if re.fullmatch(r"[\w=:.,/\\+-]+", word) else f'"{word}"' for word in words)
