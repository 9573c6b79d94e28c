"""`%accel doctor` and `accel-widget doctor`."""

from __future__ import annotations

import os
import sys
from collections import Counter

from accel_widget.doctor.examine import reservations, uses_of
from accel_widget.doctor.installed import versions
from accel_widget.doctor.report import markdown
from accel_widget.failures.kernel_findings import diagnose
from accel_widget.failures.past_cells import past_cells
from accel_widget.model import Finding, Snapshot
from accel_widget.session.kernel import session
from accel_widget.text.commands import spell
from accel_widget.text.outside import printable
from accel_widget.vendors import VENDORS
from accel_widget.views.info import snapshot_as_json
from accel_widget.wording import count_cards, count_devices


def doctor(*, json: bool = False, report: bool = False) -> int:
    aside = sys.stderr if json or report else sys.stdout
    machine = session().refresh(wait_for_hung_driver=True)
    snapshot = diagnose(machine, session().run, lambda step: print(step, file=aside, flush=True))
    if json:
        print(snapshot_as_json(snapshot))
    elif report:
        print(markdown(snapshot, machine.probes.reports, os.environ, *past_cells().public_phrases()))
    else:
        print(_as_text(snapshot))
    return int(any(finding.severity == "error" for finding in snapshot.findings))


def _as_text(snapshot: Snapshot) -> str:
    installed = ", ".join(f"{name} {version}" for name, version in versions().items())
    lines = [
        printable(f"Accelerators: {_accelerators(snapshot)}"),
        printable(f"Frameworks: {installed or 'none'}"),
        *(f"  {use.name} {use.detail}." for use in uses_of(snapshot)),
    ]
    for finding in snapshot.findings:
        lines += ["", *_finding_lines(finding)]
    counts = Counter(finding.severity for finding in snapshot.findings)
    problems = [f"{n} {kind}{'s' * (n > 1)}" for kind in ("error", "warning") if (n := counts[kind])]
    lines += [""] if snapshot.findings else []
    return "\n".join([*lines, f"Found {' and '.join(problems)}." if problems else _all_clear(snapshot)])


def _finding_lines(finding: Finding) -> list[str]:
    """A title, and under it the message, the fix and each command."""
    sentence, commands = spell(finding.advice)
    title = f"{finding.severity.capitalize()} {finding.code}"
    return [title, f"  {finding.message}", f"  {sentence}", *(f"      {command}" for command in commands)]


def _all_clear(snapshot: Snapshot) -> str:
    """Beside an accelerator, it is plain only if every framework was seen to find one."""
    doubts = reservations(snapshot)
    if not snapshot.devices:
        return " ".join(["No problem found. Your code runs on the CPU.", *doubts])
    return " ".join([*doubts, "The other checks passed."]) if doubts else "No problem found."


def _accelerators(snapshot: Snapshot) -> str:
    if not snapshot.devices:
        faults = [f for f in snapshot.findings if f.severity != "info"]
        return "unknown" if any(f.code.partition(".")[0] in VENDORS for f in faults) else "none"
    text = ", ".join(count_cards(snapshot.devices))
    split = {device.parent for device in snapshot.devices if device.parent}
    count = sum(device.id not in split for device in snapshot.devices)
    return f"{text}, as {count_devices(count)}" if split else text
