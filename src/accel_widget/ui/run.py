"""`accel-widget run`: pins, and then becomes the command."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import shlex
import signal
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NoReturn

from accel_widget import log
from accel_widget.model import PinError
from accel_widget.pinning.parse import parse
from accel_widget.pinning.store import Store
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.kernel import session
from accel_widget.system.command import CommandError, become, find, reap_probes
from accel_widget.system.processes import launch_environment
from accel_widget.text.advice import Advice, accel, terminal
from accel_widget.text.outside import printable
from accel_widget.ui.run_messages import Messages, is_assignment, short_name

# As env and timeout have it, so that a script can tell our failure from its command's.
_REFUSED = 125
_USAGE = "accel-widget run [DEVICES] [-n 2] [--min-free 20GB] [--wait 1h] [--or-cpu] [--force] -- PROGRAM ..."
# A keyword, numbers or UUIDs, as far as they can be told from a program's name.
_DEVICES = re.compile(r"([a-z]+:)?(auto|all|none|(gpu-?|mig-)?[a-f]*\d[\w,.:/-]*|)", re.I)
_WITH_A_VALUE = ("-n", "--min-free", "--wait")
_FLAGS = ("--or-cpu", "--force", "-h", "--help")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PinError(Advice(f"{message[:1].upper()}{message[1:]}. Usage:", terminal(_USAGE)))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        usage=_USAGE,
        description="Choose free devices, claim them, and run a command that sees only those.",
        epilog=f"The exit status is the command's own, or {_REFUSED} if it got no device.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("devices", nargs="*", metavar="DEVICES", help="take these, as in 0,1, even if they are busy")
    add("-n", dest="count", default=1, metavar="2", help="how many devices to choose")
    add("--min-free", metavar="20GB", help="accept a busy device that has this much room")
    add("--wait", metavar="1h", help="wait this long for them")
    add("--or-cpu", action="store_true", help="run it on a machine with no accelerator too")
    add("--force", action="store_true", help="allow named devices outside the allocation")
    return parser


def run_pinned(argv: Sequence[str], probes: EarlyProbes) -> int:
    """Returns only if the command could not be started."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Ctrl-C ends a wait as it would end the command, so a shell's loop stops too. Probes end with us.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    divide = argv.index("--") if "--" in argv else len(argv)
    ours, command = argv[:divide], argv[divide + 1 :]
    messages = Messages()
    try:
        _check_words(ours, command)
        options = _parser().parse_intermixed_args(ours)
        path = _find_program(command[0])  # Now, and not after an hour's wait.
        become(path, command, _pinned_environment(options, command, probes, messages))
    except (PinError, CommandError) as error:
        log.swallowed()
        messages.say(str(error) if isinstance(error, PinError) else printable(str(error)))
        return error.status if isinstance(error, CommandError) else _REFUSED


def _check_words(before: Sequence[str], command: Sequence[str]) -> None:
    """Refuse a command that stands before the dashes, or else the parser would quote its arguments."""
    count = _count_ours(before)
    ours, strays = before[:count], before[count:]
    if {"-h", "--help"} & set(ours):
        _parser().parse_args(["--help"])
    start = shlex.join(["accel-widget", "run", *ours, "--"])
    if names := [word.partition("=")[0] for word in takewhile(is_assignment, strays or command)]:
        variables = " ".join(f"{name}=…" for name in names)
        line = f"{start} env {variables} COMMAND"
        raise PinError(Advice(f"To set {' and '.join(names)} for the command, use env:", terminal(line)))
    if strays and strays[0].startswith("-"):
        name = re.split(r"[=\s]", strays[0])[0]
        if not name.startswith("--"):  # Its value may follow the letter at once.
            name = name[:2]
        raise PinError(Advice(f"There is no option {name}. Usage:", terminal(_USAGE)))
    # One plain word may be a device that is misspelt, for which the pin has a better message.
    is_plain = strays and re.fullmatch(r"[\w:.,-]+", strays[0])
    is_misspelt = is_plain and _count_ours(strays[1:]) == len(strays) - 1
    if not command or (strays and not is_misspelt):
        raise PinError(
            Advice(
                "Put devices and options before --, and the command after it:", terminal(f"{start} COMMAND")
            )
        )


def _count_ours(words: Sequence[str]) -> int:
    """How many of the first words are devices, or our options and their values."""
    for index, word in enumerate(words):
        is_value = index > 0 and words[index - 1] in _WITH_A_VALUE and not is_assignment(word)
        is_option = word in _FLAGS or word.partition("=")[0] in _WITH_A_VALUE or re.fullmatch(r"-n\d+", word)
        is_devices = all(_DEVICES.fullmatch(part.strip("[](),'\"")) for part in word.split())
        if not (is_value or is_option or is_devices):
            return index
    return len(words)


def _find_program(program: str) -> str:
    try:
        return find(program)
    except CommandError as error:
        # Such a word is more than a program's name, as when the whole command is in quotes.
        if more := re.search(r"[\s=:]", program):
            why = "cannot be run. Give the program and each argument as a word of its own"
            raise CommandError(f"{program[: more.start()]} …", why, error.status) from None
        raise


def _pinned_environment(
    options: argparse.Namespace, command: Sequence[str], probes: EarlyProbes, messages: Messages
) -> Mapping[str, str]:
    own, before = session(), dict(os.environ)
    own.settings.record = False  # A wait needs no samples.
    own.adopt(probes)
    store, request = own.pins.store, dict(vars(options))
    store.claim_for(short_name(command))
    devices = " ".join(request.pop("devices") or ["auto"])
    is_auto = parse(devices).auto is not None
    if is_auto and options.wait and not options.or_cpu:  # Now, and not after the wait.
        store.write(store.own)
        _require_claims(store)
    with contextlib.redirect_stdout(messages):  # A wait prints how it is going.
        result = own.pin(devices, **request)
    if is_auto and result.pin.devices:
        _require_claims(store)
    own.supervisor.stop()
    reap_probes(own.settings.timeout)
    messages.say(str(result.reply))
    # Python has edited its own environment, as with LC_CTYPE. The command gets only the pin's changes.
    removed = before.keys() - os.environ.keys()
    kept = {name: value for name, value in launch_environment().items() if name not in removed}
    return kept | dict(os.environ.items() - before.items())


def _require_claims(store: Store) -> None:
    """Without them, every job of a sweep would choose the same device."""
    if store.failure:
        raise PinError(
            Advice(
                f"{store.failure} Jobs that start together would all get the same device. "
                "Make one of those folders usable, or name the devices:",
                accel("pin", 0),
            )
        )
