"""`accel-widget run`: pins, and then becomes the command, which finds things as if a shell had started it."""

from __future__ import annotations

import argparse
import contextlib
import errno
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import NoReturn

from accel_widget import log
from accel_widget.cli.dispatch import add_options
from accel_widget.commands.table import IN_SHELL
from accel_widget.masking import shown_commands, split_command
from accel_widget.model import PinError
from accel_widget.pinning.request import REST_OF_A_VALUE, parse
from accel_widget.pinning.store import Store
from accel_widget.probe.launch import EarlyProbes, Launch
from accel_widget.runs.folder import as_line
from accel_widget.session.kernel import session
from accel_widget.system.processes import launch_environment, script
from accel_widget.system.waiting import readable
from accel_widget.text.advice import Advice, accel, terminal
from accel_widget.text.outside import printable

# As env and timeout have it, so that a script can tell our failure from its command's.
_REFUSED = 125
_LONGEST_NAME = 60
# Seconds for the recorder's first reading.
_RECORDER_WAIT = 3.0
_RUN = IN_SHELL["run"]
_USAGE = f"accel-widget run [DEVICES] {' '.join(f'[{option}]' for option in _RUN.options)} -- PROGRAM ..."
# A keyword, numbers or UUIDs, as far as they can be told from a program's name.
_DEVICES = re.compile(r"([a-z]+:)?(auto|all|none|(gpu-?|mig-)?[a-f]*\d[\w,.:/-]*|)", re.I)
_WITH_A_VALUE = [option.flag for option in _RUN.options if option.example]
_FLAGS = ["-h", "--help", *(option.flag for option in _RUN.options if not option.example)]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PinError(Advice(f"{message[:1].upper()}{message[1:]}. Usage:", terminal(_USAGE)))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        usage=_USAGE,
        description=_RUN.summary,
        epilog=f"The exit status is the command's own, or {_REFUSED} if it got no device.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "devices", nargs="*", metavar="DEVICES", help="As in 0,1, even if they are busy. Without them: auto"
    )
    add_options(parser, _RUN)
    return parser


def run(argv: Sequence[str], probes: EarlyProbes) -> int:
    """Returns only if the command could not be started."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Ctrl-C ends a wait as it would end the command, so a shell's loop stops too. Probes end with us.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    divide = argv.index("--") if "--" in argv else len(argv)
    ours = _with_whole_values(argv[:divide])
    command = argv[divide + 1 :]
    messages = Messages()
    try:
        _check_words(ours, command)
        options = _parser().parse_intermixed_args(ours)
        path = _find_program(command[0])  # Now, and not after an hour's wait.
        is_recorded = session().settings.record
        environment = _pinned_environment(options, command, probes, messages)
        if is_recorded:
            _start_recorder(command, messages)
        become(path, command, environment)
    except (PinError, CommandError) as error:
        log.swallowed()
        messages.say(str(error) if isinstance(error, PinError) else printable(str(error)))
        return error.status if isinstance(error, CommandError) else _REFUSED


def _with_whole_values(words: Sequence[str]) -> list[str]:
    """The shell has split `--min-free 20 GB` and `--wait 1h 30m`, which a cell takes as they are."""
    whole: list[str] = []
    for word in words:
        follows_a_value = len(whole) > 1 and whole[-2] in _WITH_A_VALUE
        if follows_a_value and re.fullmatch(REST_OF_A_VALUE, word):
            whole[-1] += f" {word}"
        else:
            whole.append(word)
    return whole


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
    if is_auto and request.get("wait") and not request.get("or_cpu"):  # Now, and not after the wait.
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


def _start_recorder(command: Sequence[str], messages: Messages) -> None:
    """See session/job.py. The command runs whatever comes of this."""
    if sys.platform == "win32":
        return
    if os.getpid() == 1:  # It adopts every orphan, so the recorder would be the command's child.
        messages.say("A container's first process is not recorded. To record it, use docker run --init.")
        return
    with log.suppress(OSError):
        recorder = Launch("session.job")
        shown = shown_commands([split_command(command, ".")])[0]
        recorder.requests.write(as_line([short_name(command), shown]))
        recorder.wait()  # Its first process only forks the second.
        readable([recorder.answers.fileno()], _RECORDER_WAIT)
        recorder.close_pipes()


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


def is_assignment(word: str) -> bool:
    return re.match(r"[A-Za-z_]\w*=", word, re.ASCII) is not None


def short_name(command: Sequence[str]) -> str:
    """The program and its script. Cards are saved in notebooks, so no other argument may show."""
    if os.path.basename(command[0]) == "env":
        command = list(dropwhile(is_assignment, command[1:])) or command
        if command[0].startswith("-"):
            return "env"
    files = (word for word in command[1:] if re.fullmatch(r"[^=]+\.(py|sh|ipynb)", word))
    # As for torchrun, bash and papermill.
    name = script(command) or os.path.basename(next(filter(os.path.isfile, files), ""))
    return printable(f"{os.path.basename(command[0])} {name}".strip())[:_LONGEST_NAME]


class Messages(io.StringIO):
    """It also stands in for stdout during a wait, which prints its reasons and then keeps a clock going."""

    def say(self, text: str, end: str = "\n") -> None:
        _to_stderr(f"accel-widget: {text}{end}")

    def write(self, text: str) -> int:
        is_clock = text.startswith("\r") or not text.strip()
        if not is_clock:
            self.say(text, end="" if _is_in_foreground() else "\n")
        elif _is_in_foreground():
            _to_stderr(text)
        return len(text)


def _is_in_foreground() -> bool:
    """A clock would fill a log, and from a job in the background it would write over the prompt."""
    with log.suppress(OSError):
        return os.isatty(2) and (sys.platform == "win32" or os.tcgetpgrp(2) == os.getpgrp())
    return False


def _to_stderr(text: str) -> None:
    # A stderr that is closed or full is no reason to keep the command from running.
    with log.suppress(OSError):
        if text and sys.stderr is not None:
            sys.stderr.write(text)
            sys.stderr.flush()


# A shell's statuses.
_CANNOT_RUN, _NOT_FOUND = 126, 127


class CommandError(Exception):
    def __init__(self, program: str, why: str, status: int) -> None:
        super().__init__(f"{program!r} {why}.")
        self.status = status


def find(program: str) -> str:
    """The file to run. Raises CommandError."""
    if path := shutil.which(program):
        return path
    is_path = bool(os.path.dirname(program))
    places = [program] if is_path else [os.path.join(folder, program) for folder in os.get_exec_path()]
    if any(map(os.path.isfile, places)):
        raise CommandError(program, "is not executable", _CANNOT_RUN)
    if is_path and os.path.isdir(program):
        raise CommandError(program, "is a folder", _CANNOT_RUN)
    raise CommandError(program, "was not found", _NOT_FOUND)


def become(path: str, words: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Raises CommandError if the system will not run it."""
    try:
        if sys.platform == "win32":
            # Its exec starts another process and ends this one. Ctrl-C reaches both, so we outlast it.
            signal.signal(signal.SIGINT, lambda *_: None)
            raise SystemExit(subprocess.call(words, executable=path, env=environment))
        # Python ignores these two as it starts, and an ignored signal outlasts exec.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(path, list(words), environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_text(path):
                raise
            log.swallowed()
            os.execve("/bin/sh", ["sh", path, *words[1:]], environment)  # A script with no #! line.
    except FileNotFoundError:
        raise CommandError(words[0], "or its interpreter was not found", _NOT_FOUND) from None
    except OSError as error:
        raise CommandError(words[0], f"cannot be run: {error.strerror}", _CANNOT_RUN) from None


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.readline(256)


def reap_probes(patience: float) -> None:
    """A killed probe can take seconds to let go of a driver, and would then be the command's zombie."""
    if sys.platform == "win32":
        return
    import psutil

    deadline = time.monotonic() + patience
    for child in psutil.Process().children():
        with log.suppress(OSError):
            # Each probe has its own session. Any other child is the shell's, as with 2> >(tee log).
            while os.getsid(child.pid) == child.pid and time.monotonic() < deadline:
                if os.waitpid(child.pid, os.WNOHANG)[0]:
                    break
                time.sleep(0.02)
