"""The whole examination: the snapshot, with all that the doctor can add."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from accel_widget import log
from accel_widget.doctor import checks, imports, launching, shadows
from accel_widget.doctor.installed import read_installed
from accel_widget.model import Finding, Snapshot
from accel_widget.state import MachineState
from accel_widget.vendors.readings import DriverReport


def examine(machine: MachineState, progress: Callable[[str], None]) -> Snapshot:
    environ = os.environ.copy()
    attempts: list[imports.ImportAttempt] = []
    reports = checks.working_reports(machine.snapshot.devices, machine.probes.reports)

    def frameworks() -> Iterator[Finding]:
        installed = read_installed()
        try:
            attempts.extend(imports.attempts(_as_launched(machine), installed, environ, progress))
        except OSError as error:
            log.swallowed()
            yield checks.failure(error)
        code = next((tuple(a.architectures) for a in attempts if a.module == "torch"), ())
        installed = installed._replace(architectures=code or installed.architectures)
        found = checks.without_imports(reports, installed, environ)
        yield from found
        # That a framework finds no device is no news where the reason is known.
        is_explained = any(finding.code == "torch.driver-too-old" for finding in found)
        yield from (a.finding for a in attempts if a.finding and not (a.imported and is_explained))

    found = [
        *machine.snapshot.findings,
        *checks.gather(
            frameworks(),
            *map(shadows.of, shadows.OWNERS),
            launching.forking(machine.vendors),
            launching.shared_memory() if reports else (),
        ),
    ]
    # A compatibility package can let a newer toolkit run on an older driver.
    if any(attempt.module == "torch" and attempt.found_device for attempt in attempts):
        found = [finding for finding in found if finding.code != "torch.driver-too-old"]
    return replace(machine.snapshot, findings=checks.worst_first(found))


def _as_launched(machine: MachineState) -> list[DriverReport]:
    """A new process follows the present mask, whatever this kernel's runtime has kept."""
    devices = [
        replace(device, visible=None if visible is None else device.id in visible)
        for state in machine.vendors
        for visible in [state.current.visible]
        for device in state.devices
    ]
    return checks.working_reports(devices, machine.probes.reports)
