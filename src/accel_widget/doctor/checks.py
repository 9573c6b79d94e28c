"""Runs checks so that one that fails costs only its own findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from accel_widget import log
from accel_widget.doctor import launching, plugins, shadows, wheels
from accel_widget.doctor.hardware import Hardware
from accel_widget.doctor.installed import Installed
from accel_widget.model import Finding, printable

_ORDER = ("error", "warning", "info")


def from_files(
    machine: Sequence[Hardware], installed: Installed, environ: Mapping[str, str]
) -> list[Finding]:
    """The checks that are cheap enough for every snapshot."""
    return gather(
        wheels.findings(machine, installed, environ),
        plugins.against_torch(installed),
        launching.rank(machine, environ),
        shadows.of("torch") if installed.torch is None else (),
    )


def gather(*checks: Iterable[Finding]) -> list[Finding]:
    """Each check is a generator, so that it runs in here."""
    found = []
    for check in checks:
        try:
            for finding in check:
                found.append(replace(finding, message=printable(finding.message), fix=printable(finding.fix)))
        except Exception as error:
            log.swallowed()
            found.append(failure(error))
    return found


def failure(error: Exception) -> Finding:
    return Finding(
        "doctor.check-failed",
        "warning",
        printable(f"One check could not be made ({type(error).__name__}: {error})."),
        "The other findings stand. If it happens again, send us the output of %accel doctor --report.",
    )


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: _ORDER.index(finding.severity)))
