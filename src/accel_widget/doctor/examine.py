"""The whole examination: the snapshot, with all that the doctor can add."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from accel_widget import log
from accel_widget.doctor import checks, imports, launching, shadows
from accel_widget.doctor.imports import ImportAttempt
from accel_widget.doctor.installed import read_installed
from accel_widget.model import Finding, Snapshot
from accel_widget.state import MachineState
from accel_widget.vendors.readings import DriverReport


def examine(machine: MachineState, progress: Callable[[str], None]) -> Snapshot:
    environ = os.environ.copy()
    attempts: list[ImportAttempt] = []
    found = [
        *machine.snapshot.findings,
        *checks.gather(
            _frameworks(machine, environ, progress, attempts),
            shadows.findings(),
            launching.forking(machine.vendors),
            launching.shared_memory() if any(state.report.working for state in machine.vendors) else (),
        ),
    ]
    # A compatibility package can let a newer toolkit run on an older driver.
    if any(attempt.module == "torch" and attempt.trial.found for attempt in attempts):
        found = [finding for finding in found if finding.code != "torch.driver-too-old"]
    return replace(machine.snapshot, findings=checks.worst_first(found))


def _frameworks(
    machine: MachineState,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
    attempts: list[ImportAttempt],
) -> Iterator[Finding]:
    reports, installed = (
        checks.working_reports(machine.snapshot.devices, machine.probes.reports),
        read_installed(),
    )
    try:
        attempts.extend(imports.attempts(_as_launched(machine), installed, environ, progress))
    except OSError as error:
        log.swallowed()
        yield checks.failure(error)
    code = next((a.trial.architectures for a in attempts if a.module == "torch"), ())
    installed = installed._replace(architectures=code or installed.architectures)
    found = checks.without_imports(reports, installed, environ)
    yield from found
    for attempt in attempts:
        if (finding := imports.finding(attempt)) and not _is_explained(attempt, found):
            yield finding


def _is_explained(attempt: ImportAttempt, found: Sequence[Finding]) -> bool:
    """That a framework finds no device is no news where the reason is known."""
    if attempt.sought is None or not attempt.trial.imported:
        return False
    too_old = any(finding.code == "torch.driver-too-old" for finding in found)
    return too_old or any(f.severity == "error" and f.device is None for f in attempt.sought.findings)


def _as_launched(machine: MachineState) -> list[DriverReport]:
    """A new process follows the present mask, whatever this kernel's runtime has kept."""
    devices = [
        replace(device, visible=None if visible is None else device.id in visible)
        for state in machine.vendors
        for visible in [state.current.visible]
        for device in state.devices
    ]
    return checks.working_reports(devices, machine.probes.reports)
