"""`accel-widget` and `python -m accel_widget`: reads the arguments. commands.py acts on them."""

from __future__ import annotations

import argparse
import gc
from collections.abc import Sequence

from accel_widget.probe.launch import early_probes
from accel_widget.system import packages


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

    if arguments.version:
        print(f"accel-widget {packages.version('accel-widget') or '(not installed)'}")
        return 0
    gc.disable()  # Imports make no garbage.
    with early_probes() as probes:
        from accel_widget.ui.commands import run

        gc.freeze()
        gc.enable()
        return run(arguments, probes)
