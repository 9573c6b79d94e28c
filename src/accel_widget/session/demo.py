"""A simulated machine. Its pins follow the real rules, on variables of its own."""

from __future__ import annotations

import time

from accel_widget.frameworks.contract import Pool
from accel_widget.model import Memory
from accel_widget.pinning.active import ActivePins
from accel_widget.pinning.pins import Pins
from accel_widget.pinning.store import Store
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.session.machine import describe_machine
from accel_widget.state import MachineState
from accel_widget.system.host import Host
from accel_widget.usage.record import UsageRecord
from accel_widget.vendors import VENDORS
from accel_widget.vendors.simulation import Simulation
from accel_widget.wording import GIB

_HOST = Host("demo", "simulated", None, Memory(224 * GIB, 41 * GIB, 183 * GIB))


def simulations() -> dict[str, Simulation]:
    return {name: machine for vendor in VENDORS.values() for name, machine in vendor.simulations.items()}


class DemoSession:
    """It stands in for the kernel's session, as far as the widget needs one."""

    simulated = True

    def __init__(self, simulation: Simulation) -> None:
        self.pins = Pins(ActivePins({}, {}, real=False), Store(None))
        self.simulation = simulation
        self.record = UsageRecord()

    def refresh(self, *, wait_for_start: bool = True) -> MachineState:
        now = time.time()
        report = self.simulation(now)
        shared = next((device.memory for device in report.devices if device.memory.shared), None)
        ram = _HOST.memory
        if shared and shared.total and shared.free:
            ram = Memory(shared.total, shared.total - shared.free, shared.free)
        pools = {
            device.id: Pool("torch", round(0.7 * memory), round(0.275 * memory))
            for device in report.devices
            if (memory := sum(holder.memory or 0 for holder in device.holders or () if holder.own))
        }
        probes = ProbeResults(now, _HOST._replace(memory=ram), (report,))
        return describe_machine(self.pins, probes, pools, simulated=True)

    catch_up = refresh
