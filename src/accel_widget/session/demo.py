"""A simulated machine. Its pins follow the real rules, on variables of its own."""

from __future__ import annotations

import time
from dataclasses import replace

from accel_widget.model import Memory
from accel_widget.probe.host import Host
from accel_widget.probe.supervisor import Survey
from accel_widget.session.choices import Choices
from accel_widget.session.memory.pools import Pool
from accel_widget.session.observed import Observed
from accel_widget.session.pins import Pins
from accel_widget.session.store import Store
from accel_widget.vendors import VENDORS
from accel_widget.vendors.contract import Simulation
from accel_widget.wording import GIB

_HOST = Host("demo", "simulated", None, Memory(224 * GIB, 41 * GIB, 183 * GIB), 0, 0)


def simulations() -> dict[str, Simulation]:
    return {name: machine for vendor in VENDORS.values() for name, machine in vendor.simulations().items()}


class DemoMachine:
    simulated = True

    def __init__(self, simulation: Simulation) -> None:
        self.pins = Pins({}, {}, real=False)
        self.choices = Choices(self.pins, Store(None))
        self._simulation = simulation

    def at(self, moment: float) -> Survey:
        report = self._simulation(moment)
        shared = next((device.memory for device in report.devices if device.memory.shared), None)
        ram = _HOST.memory
        if shared and shared.total and shared.free:
            ram = Memory(shared.total, shared.total - shared.free, shared.free)
        return Survey(moment, replace(_HOST, memory=ram), (report,))

    def survey(self, *, patient: bool = False, wait_for_start: bool = True) -> Survey:
        return self.at(time.time())

    latest = survey

    def observed(self, survey: Survey) -> Observed:
        pools = {
            device.id: Pool("torch", round(0.7 * memory), round(0.275 * memory), up_front=False)
            for report in survey.reports
            for device in report.devices
            if (memory := sum(holder.memory or 0 for holder in device.holders or () if holder.own))
        }
        return Observed(pools=pools)

    def observe(self) -> None:
        """A simulated machine has no software to look at."""
