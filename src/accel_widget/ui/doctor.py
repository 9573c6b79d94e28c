"""`%accel doctor` and `accel-widget doctor`."""

from __future__ import annotations

import os
import sys
from collections import Counter

from accel_widget.doctor.examine import examine
from accel_widget.doctor.installed import read_installed, versions
from accel_widget.doctor.report import markdown
from accel_widget.model import Snapshot, printable
from accel_widget.session.kernel import session
from accel_widget.ui import cli
from accel_widget.vendors import VENDORS


def show(*, as_json: bool, report: bool) -> None:
    if as_json and report:
        from IPython.core.error import UsageError

        raise UsageError("%accel doctor takes --json or --report, not both.")
    consult(as_json=as_json, report=report)


def consult(*, as_json: bool, report: bool) -> Snapshot:
    """Examine the machine and print the result."""
    aside = sys.stderr if as_json or report else sys.stdout
    status = session().status(patient=True)
    snapshot = examine(status, lambda step: print(step, file=aside, flush=True))
    if as_json:
        print(cli.as_json(snapshot))
    elif report:
        at_launch = [value for standing in status.standings for value in standing.launch.values() if value]
        print(markdown(snapshot, status.survey.reports, os.environ, *at_launch))
    else:
        print(as_text(snapshot, versions(read_installed())))
    return snapshot


def as_text(snapshot: Snapshot, frameworks: dict[str, str]) -> str:
    installed = ", ".join(f"{name} {version}" for name, version in frameworks.items())
    lines = [
        printable(f"Accelerators: {_accelerators(snapshot)}"),
        printable(f"Frameworks: {installed or 'none'}"),
    ]
    for finding in snapshot.findings:
        lines += [
            "",
            f"{finding.severity.capitalize()} {finding.code}",
            f"  {finding.message}",
            f"  {finding.fix}",
        ]
    counts = Counter(finding.severity for finding in snapshot.findings)
    problems = [f"{n} {kind}{'s' * (n > 1)}" for kind in ("error", "warning") if (n := counts[kind])]
    calm = "No problem found." if snapshot.devices else "No problem found. Your code runs on the CPU."
    lines += [""] if snapshot.findings else []
    return "\n".join([*lines, f"Found {' and '.join(problems)}." if problems else calm])


def _accelerators(snapshot: Snapshot) -> str:
    """Counts cards. Slices, tiles and partitions name their card, which need not be listed itself."""
    if not snapshot.devices:
        faults = [f for f in snapshot.findings if f.severity != "info"]
        return "unknown" if any(f.code.partition(".")[0] in VENDORS for f in faults) else "none"
    cards: dict[str, str] = {}
    for device in snapshot.devices:
        cards.setdefault(device.parent or device.id, device.model or device.name or "unknown model")
    text = ", ".join(f"{count} × {model}" for model, count in Counter(cards.values()).items())
    split = {device.parent for device in snapshot.devices if device.parent}
    count = sum(device.id not in split for device in snapshot.devices)
    return f"{text}, as {count} device{'' if count == 1 else 's'}" if split else text
