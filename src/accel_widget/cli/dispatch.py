"""Reads the command line of `accel-widget`, and calls the command that it names."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from typing import Any

from accel_widget import __version__, log
from accel_widget.commands.table import IN_SHELL, Command
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.kernel import session
from accel_widget.text.reply import MistakeError, ReplyError

_REFUSED, _MISTAKE = 1, 2


def dispatch(argv: Sequence[str], probes: EarlyProbes) -> int:
    """Returns the exit status."""
    if argv and argv[0] == "run":  # It must keep the user's command away from the parser.
        return IN_SHELL["run"].load()(argv[1:], probes) or 0
    options = vars(_parser().parse_args(argv))
    if options.pop("version"):
        print(f"accel-widget {__version__}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has the gauge's blocks.
    session().adopt(probes)
    command = IN_SHELL[options.pop("command") or "info"]
    arguments = filter(None, [options.pop("argument", None)])
    try:
        return command.load()(*arguments, **options) or 0
    except ReplyError as error:
        log.swallowed()
        print(error, file=sys.stderr)
        return _MISTAKE if isinstance(error, MistakeError) else _REFUSED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="accel-widget",
        description="Show this machine's accelerators. Without a command, it runs info.",
        epilog="The exit status is 1 if doctor finds an error, verify a fault, or stop frees nothing.",
    )
    parser.add_argument("--version", action="store_true", help="Print the version of accel-widget")
    commands = parser.add_subparsers(title="commands", dest="command")
    for command in IN_SHELL.values():
        own = commands.add_parser(command.name, help=command.summary, description=command.summary)
        if command.argument:
            is_optional = command.argument.startswith("[")
            own.add_argument(
                "argument", metavar=command.argument.strip("[]"), nargs="?" if is_optional else None
            )
        add_options(own, command)
    return parser


def add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    """An option that is not given is left out of the result, so that the function's default holds."""
    group = parser.add_mutually_exclusive_group() if command.takes_one_option else parser
    for option in command.options:
        kind: dict[str, Any] = {"metavar": option.example} if option.example else {"action": "store_true"}
        explanation = option.help.replace("%", "%%")
        group.add_argument(
            option.flag, dest=option.keyword, default=argparse.SUPPRESS, help=explanation, **kind
        )
