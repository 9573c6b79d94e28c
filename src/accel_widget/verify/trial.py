"""What a check works with, and what it reports."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from accel_widget.session.kernel import session
from accel_widget.state import MachineState
from accel_widget.vendors import Vendor
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.vendors.verification import FailedError, SkippedError

# Seconds for which a driver's figure may lag behind an allocation.
_LAG = 3.0


@dataclass(frozen=True)
class Check:
    """One line of verify's report."""

    name: str
    device: str | None
    result: Literal["pass", "fail", "skip"]
    # Our own words, which name no user, host, path or UUID.
    detail: str
    # Words from outside, such as an error's. They join the detail once they have been redacted.
    quote: str = ""


class TrialDevice:
    """What the checks in one process share: the device, the framework, and how far they have come."""

    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor
        self.verification = vendor.verification
        # The id of the pinned device, and torch's name for it.
        self.device: str | None = None
        self.torch_device = ""
        # None unless an installed torch can use the device.
        self.torch: Any = None
        # The error of a torch that was imported, and then could not use the device.
        self.torch_fault = ""
        # Whether the runtime has started, and has not been seen to get another device.
        self.is_started = False
        # Whether the runtime is known to have a device that was free. Until then, nothing is allocated.
        self.may_allocate = False
        self.is_filled = False
        self.tensor: Any = None
        self.has_failed_call = False

    def refresh(self) -> MachineState:
        return session().refresh(wait_for_hung_driver=True)

    def report(self, machine: MachineState | None = None) -> DriverReport:
        """The vendor's devices as the cards show them, by default read anew."""
        machine = machine or self.refresh()
        reports = (state.report for state in machine.vendors if state.vendor is self.vendor)
        return next(reports, DriverReport(self.vendor.name))

    def reading(self, machine: MachineState) -> DeviceReading:
        for reading in self.report(machine).readings:
            if reading.device.id == self.device:
                return reading
        raise FailedError("The driver no longer lists the device.")

    def settled(self, condition: Callable[[MachineState], bool]) -> MachineState:
        """Read the machine until it meets a condition, or until a driver's lag is no excuse."""
        end = time.monotonic() + _LAG
        while not condition(machine := self.refresh()) and time.monotonic() < end:
            time.sleep(0.2)
        return machine

    def need_device(self) -> str:
        if self.device is None:
            raise SkippedError("No device was pinned.")
        return self.device
