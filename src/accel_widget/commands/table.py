"""Every command and its options. The magic, the command line, the help and Tab all read this table.

To add a command, add an entry, and write the function that it names. That function gets the argument, if
the command has one, and each option that was given, as a keyword: `--min-free 20GB` as min_free="20GB", and
`--json` as json=True. It prints plain text and JSON, gives tables to output.show(), and may return a
shell's exit status. If advice can name the command, text/commands.py says which function stands for it.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import NamedTuple

from accel_widget.text.commands import SHORT_FLAGS


class Option(NamedTuple):
    flag: str
    help: str
    # Only for an option that takes a value.
    example: str = ""

    @property
    def keyword(self) -> str:
        short = (name for name, flag in SHORT_FLAGS.items() if flag == self.flag)
        return next(short, self.flag.removeprefix("--").replace("-", "_"))

    def __str__(self) -> str:
        return f"{self.flag} {self.example}".strip()


class Command(NamedTuple):
    name: str
    summary: str
    # As in "commands.info:info". Its module is imported on first use, which saves the first cell 150 ms.
    function: str
    options: tuple[Option, ...] = ()
    # What the help calls the one argument. Brackets mark one that can be left out.
    argument: str = ""
    # Whether its options are different forms of the answer, of which only one can be had.
    takes_one_option: bool = False
    in_notebook: bool = True
    in_shell: bool = False
    # Arguments, each with what it does.
    examples: tuple[tuple[str, str], ...] = ()
    remarks: tuple[str, ...] = ()
    in_python: str = ""

    def load(self) -> Callable[..., int | None]:
        module, _, name = self.function.partition(":")
        function: Callable[..., int | None] = getattr(importlib.import_module(f"accel_widget.{module}"), name)
        return function


_JSON = Option("--json", "Print it as a JSON document")
_AUTO_OPTIONS = (
    Option("-n", "With auto: this many devices", "2"),
    Option("--min-free", "With auto: busy ones too, if they have this much room; also 20GiB, 50%", "20GB"),
    Option("--wait", "With auto: wait this long for them", "10m"),
    Option("--or-cpu", "With auto: carry on if the machine has no accelerator"),
)
_FORCE = Option("--force", "Allow devices outside the allocation")

_TABLE = (
    Command(
        "",
        "Live cards, with buttons that pin",
        "commands.cards:cards",
        in_python="accel_widget.AccelWidget()",
    ),
    Command(
        "info",
        "One snapshot of every device: its state, memory, load and holders",
        "commands.info:info",
        (_JSON,),
        in_shell=True,
        in_python="accel_widget.snapshot()",
    ),
    Command(
        "pin",
        "Make only these devices visible",
        "commands.pin:pin",
        (
            _FORCE,
            Option("--on-restart", "Pin again after a restart; if it is too late now, only then"),
            *_AUTO_OPTIONS,
        ),
        "DEVICES",
        examples=(
            ("auto", "A free device"),
            ("1", "One device, by the index that the vendor's tool shows"),
            ("0,2", "Several; also 0-3, an id from %accel info, a UUID's prefix or {variable}"),
            ("all", "All that this kernel was given"),
            ("none", "No device"),
        ),
        remarks=("Pin in the first cell, before anything uses a device.",),
        in_python="accel_widget.pin([0, 2])",
    ),
    Command(
        "unpin",
        "Restore the variables as they were before the first pin",
        "commands.pin:unpin",
        (Option("--on-restart", "If it is too late now, unpin after the next restart"),),
        in_python="accel_widget.unpin()",
    ),
    Command(
        "vars",
        "The variables, cached results and tracebacks that hold memory",
        "commands.memory:variables",
        (
            Option("--device", "Only on this device: an id from %accel info, or cpu for the host", "cpu"),
            _JSON,
        ),
    ),
    Command(
        "free",
        "Release the memory that no variable needs",
        "commands.memory:free",
        (Option("--outputs", "Drop the cached results, Out[n], too"),),
        remarks=("It drops the last traceback, collects garbage and empties the frameworks' caches.",),
        in_python="accel_widget.release_memory()",
    ),
    Command(
        "ps",
        "Every process on an accelerator, with its command and idle time",
        "commands.ps:ps",
        (Option("--args", "Show whole command lines, with any secrets in them"), _JSON),
        in_shell=True,
    ),
    Command(
        "stop",
        "Stop a process of yours that ps lists",
        "commands.stop:stop",
        (Option("--yes", "Do not ask"), Option("--kill", "Send SIGKILL, which allows no clean-up")),
        "PID",
        in_shell=True,
        remarks=("It first says what will be lost, and asks.",),
    ),
    Command(
        "history",
        "What each cell cost, and a timeline, in this run or another",
        "commands.history:history",
        (
            _JSON,
            Option("--csv", "Print the samples"),
            Option("-o", "Write the JSON or the CSV to this file", "run.json"),
            Option("--list", "List the recorded runs, as a terminal does without RUN"),
            Option("--clear", "Delete the runs that have ended"),
        ),
        "[RUN]",
        in_shell=True,
        examples=(
            ("previous", "This notebook's run before this one"),
            ("a.ipynb", "The latest run of a notebook or a script; also an id from --list"),
        ),
        remarks=(
            "To see at once what a cell cost, make %%accel its first line.",
            "Cells are recorded while the extension is loaded, unless you set %config Accel.record = False",
        ),
        in_python="accel_widget.history(), and with accel_widget.measure() as usage:",
    ),
    Command(
        "doctor",
        "Why your code does not see a device, and the fix",
        "commands.doctor:doctor",
        (_JSON, Option("--report", "Print a report to paste into an issue")),
        takes_one_option=True,
        in_shell=True,
        in_python="accel_widget.diagnose()",
    ),
    Command(
        "verify",
        "Check our figures and a pin on this hardware",
        "commands.verify:verify",
        (_JSON,),
        in_shell=True,
        remarks=("It uses a free device, in a process of its own.",),
    ),
    Command(
        "cluster",
        "Live cards for every node of the Ray or Dask cluster that you have joined",
        "commands.cards:cluster",
        (_JSON,),
        remarks=("To try it without a cluster: %accel demo cluster",),
        in_python="accel_widget.cluster_snapshots()",
    ),
    Command(
        "demo",
        "The cards on a simulated machine",
        "commands.cards:demo",
        argument="[MACHINE]",
        remarks=("It changes no real variable.",),
    ),
    Command(
        "help",
        "List the commands, or explain one",
        "commands.help:show_help",
        argument="[COMMAND]",
        remarks=("%accel pin --help does the same as %accel help pin.",),
    ),
    Command(
        "watch", "The live table, until q or Ctrl-C", "cli.watch:watch", in_notebook=False, in_shell=True
    ),
    Command(
        "run",
        "Choose free devices, claim them, and run a command that sees only those",
        "cli.run:run",
        (*_AUTO_OPTIONS, _FORCE),
        "[DEVICES]",
        in_notebook=False,
        in_shell=True,
    ),
)
IN_NOTEBOOK = {command.name: command for command in _TABLE if command.in_notebook}
IN_SHELL = {command.name: command for command in _TABLE if command.in_shell}
