"""Spells advice for the host where it is read: as magics, as Python, or as lines for a shell."""

from __future__ import annotations

import json
import re
import shlex

from accel_widget.text import installer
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
    "cluster": "cluster_snapshots",
}
# These act on a process that lives on, so `accel-widget` does not have them.
_NOT_IN_A_SHELL = ("unpin", "free", "cluster")
# No function prints these forms.
_PRINTED_FORMS = ("json", "report")
# %env fills in {name} and $name, and strips the value.
_PLAIN_VALUE = re.compile(r"[\w,.:;/*=+-]*", re.ASCII)
_UV_PROJECT = "uv run undoes this unless pyproject.toml asks for the same"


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
        lines = [*installer.preparation(in_cell=host == "ipython", with_paths=with_paths), *lines]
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
    if first.kind == "pip" and installer.is_uv_project():
        whole += f" ({_UV_PROJECT})"
    if whole == opening:
        return advice.sentence
    return f"{whole}:"


def _line(action: Action, host: Host, with_paths: bool) -> str:
    match action.kind, action.words:
        case "accel", _:
            return _our_command(action, host)
        case "pip", arguments:
            return installer.command(arguments, in_cell=host == "ipython", with_paths=with_paths)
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
    if host == "ipython" and _PLAIN_VALUE.fullmatch(value):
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
        words.append("-n" if name == "count" else f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(str(value))
    return words
