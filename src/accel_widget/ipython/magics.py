"""The `%accel` magic."""

from __future__ import annotations

import sys
from datetime import timedelta
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_magic, magics_class, needs_local_scope, no_var_expand

from accel_widget.commands.help import overview
from accel_widget.ipython import cell_magic, completion
from accel_widget.ipython.arguments import expand, parse_line
from accel_widget.ipython.error_notes import ErrorNotes
from accel_widget.model import Device, Holder, PinError
from accel_widget.pinning.request import spell
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.hooks import hooks_of
from accel_widget.session.kernel import session
from accel_widget.system import installation
from accel_widget.text.reply import MistakeError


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
            options[option.keyword] = expand(value, names, _spell_value) if option.example else True
        arguments = []
        if argument:
            arguments.append(expand(argument, names, _spell_pid if command.name == "stop" else spell))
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
