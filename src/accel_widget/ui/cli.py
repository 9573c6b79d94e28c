"""`accel-widget` and `python -m accel_widget`."""

from __future__ import annotations

import argparse
import io
import json
import sys
from collections.abc import Sequence

from accel_widget import log
from accel_widget.model import Snapshot
from accel_widget.session.kernel import session
from accel_widget.software import packages
from accel_widget.ui.table import as_text
from accel_widget.ui.view import build_view

# A shell's status for Ctrl-C.
_INTERRUPTED = 130


def as_json(snapshot: Snapshot) -> str:
    return json.dumps(snapshot.to_dict(), indent=2)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="accel-widget", description="Show this machine's accelerators.")
    parser.add_argument("--version", action="store_true", help="print the version of accel-widget")
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(title="commands", dest="command")
    info = commands.add_parser("info", help="print one snapshot (the default)")
    info.add_argument("--json", action="store_true", help="print it as JSON")
    doctor = commands.add_parser("doctor", help="say why a device cannot be used; exit with 1 on an error")
    form = doctor.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the snapshot and all findings as JSON")
    form.add_argument("--report", action="store_true", help="print Markdown for a bug report, without names")
    verify = commands.add_parser(
        "verify", help="prove the figures and a pin on this hardware, with a free device; exit with 1 if not"
    )
    verify.add_argument("--json", action="store_true", help="print the checks as JSON")
    arguments = parser.parse_args(argv)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has the gauge's blocks.
    if arguments.version:
        print(f"accel-widget {packages.version('accel-widget') or '(not installed)'}")
        return 0
    if arguments.command == "verify":
        from accel_widget.ui.verify import show_verification

        try:
            return 0 if show_verification(as_json=arguments.json) else 1
        except KeyboardInterrupt:
            log.swallowed()
            return _INTERRUPTED
    if arguments.command == "doctor":
        from accel_widget.ui.doctor import consult

        findings = consult(as_json=arguments.json, report=arguments.report).findings
        return int(any(finding.severity == "error" for finding in findings))
    status = session().status(patient=True)  # There is no next frame to put a slow start right.
    print(as_json(status.snapshot) if arguments.json else as_text(build_view(status)))
    return 0
