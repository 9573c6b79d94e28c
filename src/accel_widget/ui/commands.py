"""The commands of `accel-widget`."""

from __future__ import annotations

import argparse
import io
import sys

from accel_widget import log
from accel_widget.probe.launch import EarlyProbes
from accel_widget.session.kernel import session
from accel_widget.ui.text import as_text, snapshot_as_json
from accel_widget.ui.view import build_view

# A shell's status for Ctrl-C.
_INTERRUPTED = 130


def run(arguments: argparse.Namespace, probes: EarlyProbes) -> int:
    """Returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has the gauge's blocks.
    session().supervisor.adopt(probes)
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
    machine = session().refresh(patient=True)  # There is no next frame to put a slow start right.
    print(snapshot_as_json(machine.snapshot) if arguments.json else as_text(build_view(machine)))
    return 0
