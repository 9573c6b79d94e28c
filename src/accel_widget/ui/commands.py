"""The commands of `accel-widget`."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.kernel import session
from accel_widget.system import packages
from accel_widget.text.reply import as_text
from accel_widget.ui.table import info, snapshot_as_json
from accel_widget.ui.view import build_view


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="accel-widget", description="Show this machine's accelerators.")
    parser.add_argument("--version", action="store_true", help="print the version of accel-widget")
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(title="commands", dest="command")
    snapshot = commands.add_parser("info", help="print one snapshot (the default)")
    snapshot.add_argument("--json", action="store_true", help="print it as JSON")
    doctor = commands.add_parser("doctor", help="say why a device cannot be used; exit with 1 on an error")
    form = doctor.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the snapshot and all findings as JSON")
    form.add_argument("--report", action="store_true", help="print Markdown for a bug report, without names")
    verify = commands.add_parser(
        "verify", help="prove the figures and a pin on this hardware, with a free device; exit with 1 if not"
    )
    verify.add_argument("--json", action="store_true", help="print the checks as JSON")
    ps = commands.add_parser("ps", help="list every holder, with its command and idle time")
    ps.add_argument("--args", action="store_true", help="show whole command lines, with any secrets in them")
    ps.add_argument("--json", action="store_true", help="print them as JSON")
    stop = commands.add_parser("stop", help="stop a holder of yours; exit with 1 unless it has let go")
    stop.add_argument("pid", metavar="PID", help="the process, as ps lists it")
    stop.add_argument("--yes", action="store_true", help="do not ask first")
    stop.add_argument("--kill", action="store_true", help="send SIGKILL, which allows no clean-up")
    commands.add_parser("watch", help="show the live table, until q or Ctrl-C")
    commands.add_parser("run", help="run a command on free devices")  # run.py reads its arguments.
    return parser.parse_args(argv)


def run(argv: Sequence[str], probes: EarlyProbes) -> int:
    """Returns the exit status."""
    if argv and argv[0] == "run":
        from accel_widget.ui.run import run_pinned

        return run_pinned(argv[1:], probes)
    arguments = _parse(argv)
    if arguments.version:
        print(f"accel-widget {packages.version('accel-widget') or '(not installed)'}")
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has the gauge's blocks.
    session().adopt(probes)
    if arguments.command == "verify":
        from accel_widget.ui.verify import show_verification

        return 0 if show_verification(as_json=arguments.json) else 1
    if arguments.command == "ps":
        from accel_widget.ui.holders import print_holders

        print_holders(as_json=arguments.json, whole_commands=arguments.args)
        return 0
    if arguments.command == "stop":
        from accel_widget.ui.stopping import stop_from_shell

        return stop_from_shell(arguments.pid, yes=arguments.yes, kill=arguments.kill)
    if arguments.command == "watch":
        from accel_widget.ui.watch import watch

        return watch()
    if arguments.command == "doctor":
        from accel_widget.ui.doctor import consult

        findings = consult(as_json=arguments.json, report=arguments.report).findings
        return int(any(finding.severity == "error" for finding in findings))
    machine = session().refresh(patient=True)  # There is no next frame to put a slow start right.
    if arguments.json:
        print(snapshot_as_json(machine.snapshot))
    else:
        print(as_text(info(build_view(machine)), indent_commands=True))
    return 0
