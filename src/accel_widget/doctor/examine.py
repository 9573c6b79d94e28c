"""The whole examination: the snapshot, with all that the doctor can add."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from accel_widget import log
from accel_widget.doctor import checks, frameworks, launching, plugins, shadows
from accel_widget.doctor.hardware import Hardware, hardware
from accel_widget.doctor.installed import Installed, read_installed
from accel_widget.model import Finding, Snapshot

if TYPE_CHECKING:
    from accel_widget.session.machine import Status


def examine(status: Status, progress: Callable[[str], None]) -> Snapshot:
    environ = os.environ.copy()
    attempts: list[frameworks.Attempt] = []
    found = [
        *status.snapshot.findings,
        *checks.gather(
            _frameworks(status, environ, progress, attempts),
            shadows.findings(),
            launching.forking(status.standings),
            launching.shared_memory() if hardware(status.snapshot.devices, status.survey.reports) else (),
        ),
    ]
    # NVIDIA's compatibility package lets a newer CUDA run on an older driver.
    if any(attempt.module == "torch" and attempt.trial.found for attempt in attempts):
        found = [finding for finding in found if finding.code != "torch.driver-too-old"]
    return replace(status.snapshot, findings=checks.worst_first(found))


def _frameworks(
    status: Status,
    environ: Mapping[str, str],
    progress: Callable[[str], None],
    attempts: list[frameworks.Attempt],
) -> Iterator[Finding]:
    machine, installed = hardware(status.snapshot.devices, status.survey.reports), read_installed()
    try:
        attempts.extend(frameworks.attempts(_as_launched(status), installed, environ, progress))
    except OSError as error:
        log.swallowed()
        yield checks.failure(error)
    code = next((a.trial.architectures for a in attempts if a.module == "torch"), ())
    installed = installed._replace(architectures=code or installed.architectures)
    found = without_imports(machine, installed, environ)
    yield from found
    for attempt in attempts:
        if (finding := frameworks.finding(attempt)) and not _is_explained(attempt, found):
            yield finding


def _is_explained(attempt: frameworks.Attempt, found: Sequence[Finding]) -> bool:
    """That a framework finds no device is no news where the reason is known."""
    if attempt.sought is None or not attempt.trial.imported:
        return False
    too_old = any(finding.code == "torch.driver-too-old" for finding in found)
    return too_old or any(f.severity == "error" and f.device is None for f in attempt.sought.report.findings)


def without_imports(
    machine: Sequence[Hardware], installed: Installed, environ: Mapping[str, str]
) -> list[Finding]:
    return [
        *checks.from_files(machine, installed, environ),
        *checks.gather(plugins.against_driver(machine, installed, environ)),
    ]


def _as_launched(status: Status) -> tuple[Hardware, ...]:
    """A new process follows the present mask, whatever this kernel's runtime has kept."""
    devices = [
        replace(device, visible=None if visible is None else device.id in visible)
        for standing in status.standings
        for visible in [standing.current.visible]
        for device in standing.devices
    ]
    return hardware(devices, status.survey.reports)
