"""The `%accel` magic."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand

from accel_widget.commands.help import no_such_command, overview
from accel_widget.commands.table import IN_NOTEBOOK, Command, Option
from accel_widget.ipython import cell_magic, completion
from accel_widget.ipython.death_notice import DeathNotice
from accel_widget.ipython.error_notes import ErrorNotes
from accel_widget.model import Device, Holder, PinError
from accel_widget.pinning.request import REST_OF_A_VALUE, spell
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import session
from accel_widget.system import installation
from accel_widget.text.advice import Advice, accel
from accel_widget.text.reply import MistakeError

_VARIABLE = r"\$?\{([^{}]*)\}|\$(\w+)"
_OPTION = re.compile(r"(?<!\S)(?:-n(?=\d)|--?[A-Za-z][^\s{}=]*)(?![^{]*\})")  # Not within braces.
# A word, perhaps quoted or with braces, and then perhaps a unit, as in 20 GiB.
_VALUE = (
    r"""(?i)=?\s*(?!--?[a-z])("[^"]*"|'[^']*'|(?:\{[^{}]*\}|\S)+"""
    rf"(?:\s+{REST_OF_A_VALUE}(?!\S))*)"
)


@magics_class
class AccelMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._ipython = shell
        self.notes = ErrorNotes(shell)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def accel(self, line: str, local_ns: dict[str, Any] | None = None) -> None:
        try:
            self._run(line, local_ns or {})
        except MistakeError as error:
            raise UsageError(str(error)) from None

    accel.__doc__ = overview()

    def _run(self, line: str, local_names: dict[str, Any]) -> None:
        command, argument, given = parse_line(line)
        names = {**self._ipython.user_ns, **local_names} if {"{", "$"} & set(line) else {}
        options: dict[str, str | bool] = {}
        for option, value in given.items():
            options[option.keyword] = _expand(value, names, _spell_value) if option.example else True
        arguments = []
        if argument:
            spelling = {"stop": _spell_pid, "history": _spell_value}.get(command.name, spell)
            arguments.append(_expand(argument, names, spelling))
        with installation.explaining_changes(PinError if "pin" in command.name else MistakeError):
            command.load()(*arguments, **options)


def _spell_pid(value: object) -> str:
    return str(value.pid if isinstance(value, Holder) else value)


def _spell_value(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}"
    return value.id if isinstance(value, Device) else str(value)


def load(shell: Any, probes: EarlyProbes) -> None:
    _unregister(shell)
    magics = AccelMagics(shell)
    shell.register_magics(magics)
    cell_magic.register(shell)
    completion.attach(shell)
    hooks_of(session()).tell_of_last_kernel = DeathNotice()
    hooks_of(session()).attach(shell, probes)
    magics.notes.attach()  # Its hooks come last, so that the time to write a note is not the cell's.


def unload(shell: Any) -> None:
    if widgets := sys.modules.get("accel_widget.widget.live"):
        widgets.close_all()
    session().leave_cluster()
    hooks_of(session()).detach()
    _unregister(shell)


def _unregister(shell: Any) -> None:
    shell.magics_manager.magics["line"].pop("accel", None)
    cell_magic.unregister(shell)
    completion.detach(shell)
    magics = shell.magics_manager.registry.pop(AccelMagics.__name__, None)
    if magics is not None:
        magics.notes.detach()
    if magics in shell.configurables:
        shell.configurables.remove(magics)


def split_command(line: str) -> tuple[str, str]:
    # A # inside braces belongs to the expression.
    before_comment = re.match(r"(?:\{[^{}]*\}|[^#])*", line)
    command, *rest = (before_comment[0] if before_comment else "").split(None, 1) or [""]
    return command, "".join(rest).strip()


def parse_line(line: str) -> tuple[Command, str, dict[Option, str]]:
    """The command, its argument and its options, with their variables still to be filled in."""
    name, rest = split_command(line)
    if name in ("--help", "-h"):
        return IN_NOTEBOOK["help"], rest, {}
    if name not in IN_NOTEBOOK:
        raise no_such_command(name)
    if {"--help", "-h"} & set(rest.split()):
        return IN_NOTEBOOK["help"], name, {}
    command = IN_NOTEBOOK[name]
    argument, options = take_options(command, rest)
    flags = [option.flag for option in options]
    if argument and not command.argument:
        mistake = f"%accel {name} takes no argument, but got {argument!r}."
        raise MistakeError(_instead(command, argument, options).after(mistake))
    if name == "pin" and not argument:
        for_auto = [] if "--force" in flags else rest.split()
        raise MistakeError(
            Advice(
                "%accel pin names no device. %accel info lists them. Name some, as in:", accel("pin", "0,1")
            ),
            Advice("Or take what is free:", accel("pin", "auto", *for_auto)),
        )
    if command.takes_one_option and len(options) > 1:
        raise MistakeError(f"%accel {name} takes {' or '.join(map(str, command.options))}, not both.")
    return command, argument, options


def _instead(command: Command, argument: str, given: Collection[Option]) -> Advice:
    """What to type for an argument that was meant as an option, or as its value."""
    if any(option.flag == f"--{argument}" and not option.example for option in command.options):
        return Advice("Type:", accel(command.name, f"--{argument}"))
    flags = [option.flag for option in given]
    if command.name == "vars" and "--device" not in flags and len(argument.split()) == 1:
        return Advice("For one device, type:", accel(command.name, "--device", argument, *flags))
    return _see_help(command)


def _see_help(command: Command) -> Advice:
    return Advice("For help:", accel("help", command.name))


def take_options(command: Command, text: str) -> tuple[str, dict[Option, str]]:
    """The rest of the text, and each option's value. That is empty for an option that takes none."""
    known = {option.flag: option for option in command.options}
    options: dict[Option, str] = {}
    while match := _OPTION.search(text):
        flag, end = match[0], match.end()
        if flag not in known:
            takes = f"takes {', '.join(known)}" if known else "takes no option"
            raise MistakeError(_see_help(command).after(f"%accel {command.name} {takes}, not {flag!r}."))
        option = known[flag]
        if option.example and option in options:
            raise MistakeError(f"{flag} is given twice.")
        options[option] = ""
        if option.example:
            if not (value := re.match(_VALUE, text[end:])):
                raise MistakeError(f"{flag} needs a value, as in {option}.")
            options[option], end = value[1].strip("'\""), end + value.end()
        elif text.startswith("=", end):
            raise MistakeError(f"{flag} takes no value.")
        text = text[: match.start()] + text[end:]
    return text.strip(), options


def _expand(text: str, namespace: dict[str, Any], spell: Callable[[object], str]) -> str:
    """Fill in variables. IPython's own expansion would let an undefined or empty one pass in silence."""

    def value(match: re.Match[str]) -> str:
        try:
            return spell(eval((match[2] or match[1]).strip(), namespace))
        except MistakeError:
            raise
        except Exception as error:
            raise MistakeError(f"{match[0]} has no value ({type(error).__name__}: {error}).") from None

    return re.sub(_VARIABLE, value, text)
