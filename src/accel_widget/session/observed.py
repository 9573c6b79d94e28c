"""What the main thread learns of this process's software, kept for the frames of the reader thread."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from accel_widget import log
from accel_widget.model import Finding
from accel_widget.session.standing import Standing
from accel_widget.software import xla
from accel_widget.software.torch_build import torch_build
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Measured, Report

if TYPE_CHECKING:
    from accel_widget.session.memory.pools import Pool

# Figures from between cells outlast a short cell, so that the gauge does not flicker.
_FRESH_FOR = 1.0


@dataclass(frozen=True)
class Observed:
    xla: xla.Installed | None = None
    findings: tuple[Finding, ...] = ()
    pools: Mapping[str, Pool] = field(default_factory=dict)
    # By vendor.
    measured: Mapping[str, Measured] = field(default_factory=dict)

    def completed(self, report: Report) -> Report:
        """With the framework's figures for the devices whose driver has none."""
        if not (measured := self.measured.get(report.vendor)):
            return report
        readings = tuple(
            replace(r, device=replace(r.device, memory=measured.memory[r.device.id]))
            if r.device.id in measured.memory
            and r.device.memory.used is None
            and r.device.state != "unavailable"
            else r
            for r in report.readings
        )
        return replace(report, readings=readings, findings=report.findings + measured.findings)


class Observer:
    def __init__(self) -> None:
        self._observed = Observed()
        self._sampled_at = 0.0
        self._variables: object = None

    def current(self, *, busy: bool) -> Observed:
        """A running cell cannot be asked, and soon outdates the frameworks' figures."""
        observed = self._observed
        if busy and time.monotonic() - self._sampled_at > _FRESH_FOR:
            measured = {name: Measured(findings=item.findings) for name, item in observed.measured.items()}
            return replace(observed, pools={}, measured=measured)
        return observed

    @property
    def is_outdated(self) -> bool:
        """Whether a cell may have followed the fix of a finding."""
        return bool(self._observed.findings) and self._variables != _variables()

    def read_installation(self, standings: Sequence[Standing]) -> None:
        from accel_widget.doctor import quick

        devices = [device for standing in standings for device in standing.devices]
        findings = quick.findings(devices, [standing.report for standing in standings], os.environ)
        self._observed = replace(self._observed, xla=xla.installed(), findings=findings)
        self._variables = _variables()

    def ask_frameworks(self, standings: Sequence[Standing]) -> None:
        # Another thread may stand beside a running cell, and would wait for the framework's locks.
        if not has_framework() or threading.current_thread() is not threading.main_thread():
            return
        from accel_widget.session.memory.pools import sample

        measured = {}
        for standing in standings:
            seen = standing.latch or standing.current
            with log.suppress(Exception):  # The user's build of a framework can raise anything.
                if seen.visible and seen.ordered:
                    measured[standing.vendor.name] = standing.vendor.measure(standing.report, seen.visible)
        pools = sample([device for standing in standings for device in standing.devices])
        self._observed = replace(self._observed, pools=pools, measured=measured)
        self._sampled_at = time.monotonic()


def _variables() -> list[str | None]:
    names = ["LOCAL_RANK", *(name for vendor in VENDORS.values() for name in vendor.variables)]
    return [os.environ.get(name) for name in names]


def has_framework() -> bool:
    return "torch" in sys.modules or "jax" in sys.modules


def not_in_torch(reports: Sequence[Report]) -> set[str]:
    """NVIDIA's GPUs and AMD's are both cuda, but to one build of torch only one vendor's are."""
    present = [report for report in reports if report.readings]
    counts = Counter(VENDORS[report.vendor].torch_type for report in present)
    rivals = [report for report in present if counts[VENDORS[report.vendor].torch_type] > 1]
    torch = torch_build() if rivals else None
    meant = {r.vendor for r in rivals if torch and VENDORS[r.vendor].works_with(torch)}
    meant = meant or {r.vendor for r in rivals if not all(reading.integrated for reading in r.readings)}
    return {report.vendor for report in rivals} - meant
