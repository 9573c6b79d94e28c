"""A machine as one kernel sees it: the real one, or a simulated one for the demo."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from accel_widget.model import Snapshot
from accel_widget.probe.supervisor import Survey
from accel_widget.session.choices import Choices
from accel_widget.session.observed import Observed
from accel_widget.session.pins import Pins
from accel_widget.session.standing import Standing
from accel_widget.software import xla


class Machine(Protocol):
    simulated: bool
    pins: Pins
    choices: Choices

    def survey(self, *, patient: bool = False, wait_for_start: bool = True) -> Survey:
        """Read the hardware afresh."""

    def latest(self) -> Survey:
        """What was last read. Safe in the reader thread."""

    def observed(self, survey: Survey) -> Observed:
        """What was last learnt of the software. Safe in the reader thread."""

    def observe(self) -> None:
        """Learn it anew, as after a pin."""


@dataclass(frozen=True)
class Status:
    """The public snapshot, with the private records from which it was made."""

    snapshot: Snapshot
    survey: Survey
    standings: tuple[Standing, ...]
    observed: Observed
    xla_type: str | None
    # The user's other kernels that have pinned a device, by its id.
    claims: Mapping[str, Sequence[str]]
    # By vendor, the pin after a restart, if any. Only for those whose pin can change no sooner.
    after_restart: Mapping[str, tuple[str, ...] | None]

    def wanted_pin(self, standing: Standing) -> tuple[str, ...] | None:
        """The pin that clicks change: the present one or, once it is too late, that after a restart."""
        return self.after_restart.get(standing.vendor.name, standing.pin)


def status(machine: Machine, survey: Survey) -> Status:
    observed, choices = machine.observed(survey), machine.choices
    standings = tuple(machine.pins.standings([observed.completed(report) for report in survey.reports]))
    devices = tuple(device for standing in standings for device in standing.devices)
    visible = Counter(s.vendor.xla_type or "" for s in standings for d in s.devices if d.visible is not False)
    in_xla = xla.read(machine.pins.environ, observed.xla, visible)
    findings = [finding for standing in standings for finding in standing.findings]
    snapshot = Snapshot(
        survey.host.name,
        survey.time,
        machine.simulated,
        survey.host.memory,
        devices,
        tuple(
            dict.fromkeys(
                [*findings, *list(choices.unrestored.values()), *in_xla.findings, *observed.findings]
            )
        ),
    )
    deferred = filter(choices.waits_for_restart, standings)
    return Status(
        snapshot,
        survey,
        standings,
        observed,
        in_xla.device_type,
        choices.claims(devices) if devices else {},
        {standing.vendor.name: choices.after_restart(standing) for standing in deferred},
    )
