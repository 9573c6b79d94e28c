"""For `verify`: ioreg's figures, from its plain text and not from the property list that our reader takes."""

from __future__ import annotations

import re

from accel_widget import system
from accel_widget.model import Device, Memory
from accel_widget.system import tools
from accel_widget.vendors.readings import DriverReport
from accel_widget.vendors.verification import Listing, Verification, whole
from accel_widget.wording import MIB


class AppleVerification(Verification):
    obstacle = "An Apple GPU cannot be pinned, and is never known to be free."

    def listing(self, report: DriverReport, timeout: float) -> Listing:
        arguments = ("-r", "-d", "1", "-w", "0", "-c", "IOAccelerator")
        output = tools.run(str(system.path("/usr/sbin/ioreg")), *arguments, timeout=timeout)
        figures = dict(re.findall(r'"([^"]+)" ?= ?([0-9]+)', output))
        used = whole(figures.get("Alloc system memory"))
        ram = report.devices[0].memory.total
        # Allocations can be swapped out, and our gauge stops at the RAM.
        memory = Memory(used=min(used, ram) if used and ram else used)
        load = whole(figures.get("Device Utilization %"))
        # The desktop allocates all the time.
        gpu = Device("apple:0", "apple", 0, memory=memory, utilization=load)
        return Listing("ioreg", [gpu], independent=False, memory_tolerance=128 * MIB)


VERIFICATION = AppleVerification
