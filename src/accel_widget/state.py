"""The machine as this kernel sees it: the plain records that the features share."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from accel_widget.frameworks.contract import Pool
from accel_widget.model import Device, Finding, Snapshot
from accel_widget.probe.supervisor import ProbeResults
from accel_widget.text.advice import Advice, joined
from accel_widget.vendors import Vendor
from accel_widget.vendors.pinning import Mask, PinPlan, Visibility
from accel_widget.vendors.readings import DeviceReading, DriverReport
from accel_widget.wording import with_fixes


class StartedRuntime(NamedTuple):
    """What a runtime has settled on for the rest of the process."""

    visible: tuple[str, ...] | None
    ordered: bool = True
    # Where a process takes one device of several: the mask from which it took it.
    taken_from: tuple[str, ...] | None = None
    # False for a runtime that may only have been loaded.
    certain: bool = True
    # The variables at the start.
    mask: Mask | None = None

    def admits(self, mask: Visibility) -> bool:
        """Whether a mask tells the truth about this runtime."""
        if self.visible is None or mask.visible is None:
            return False
        if self.taken_from is not None and mask.allowed == self.taken_from:
            return set(self.visible) <= set(mask.visible)
        if self.ordered and mask.ordered:
            return mask.visible == self.visible
        return set(mask.visible) == set(self.visible)


# What made a pin: a line that names devices, `pin auto`, a button, or the restore after a restart.
Origin = Literal["code", "auto", "click", "restored"]


class ActivePin(NamedTuple):
    devices: tuple[str, ...]
    # The variables that pins have written, as they were before.
    previous: Mask
    written: Mask
    # True if the runtime had started by then, so that no pin has ever reached it.
    after_start: bool
    origin: Origin
    # False for `pin all`, which prefers no device to another.
    claimed: bool
    # Whether it was also saved for a restart.
    is_saved: bool
    # For a click, the pin in code that it took the place of. That line is still in the notebook.
    replaced: ActivePin | None

    @property
    def in_code(self) -> bool:
        return self.origin in ("code", "auto")

    @property
    def code_pin(self) -> ActivePin | None:
        """The pin that the notebook's code makes when it runs again."""
        return self if self.in_code else self.replaced


class VendorState(NamedTuple):
    """One vendor's devices, with what this kernel's variables and runtime make of them."""

    vendor: Vendor
    report: DriverReport
    # The vendor's variables: at the kernel's launch, as they are, and as they would be without our pins.
    launch: Mask
    mask: Mask
    unpinned: Mask
    # What the first two mean.
    allocation: Visibility
    current: Visibility
    # None while a new mask can still take effect.
    runtime: StartedRuntime | None
    active_pin: ActivePin | None
    # The ids of that pin, unless an edit of the variables or the runtime's own answer has undone it.
    pin: tuple[str, ...] | None
    # False where torch's names for these devices mean another vendor's.
    in_torch: bool
    # The report's readings, by id.
    readings: Mapping[str, DeviceReading]
    # As the snapshot has them.
    devices: tuple[Device, ...]
    findings: tuple[Finding, ...]

    @property
    def layout(self) -> dict[str, str]:
        return {n: value for n in self.vendor.layout_variables if (value := self.mask[n]) is not None}

    @property
    def launch_values(self) -> dict[str, str]:
        return {name: value for name, value in self.launch.items() if value is not None}

    def spare(self, claimed: Collection[str]) -> list[Device]:
        """The devices to recommend: free, healthy, in the allocation, and pinned by no other kernel."""
        free = [d for d in self.devices if d.allocated and d.state == "free" and d.id not in claimed]
        return [device for device in free if not self.faults_of(device)]

    def faults_of(self, device: Device) -> list[Finding]:
        about_it = (f for f in self.report.findings if f.device and f.device in (device.id, device.parent))
        return [finding for finding in about_it if finding.severity != "info"]

    def why_unavailable(self, device: Device) -> tuple[Advice, ...]:
        causes = [f for f in self.report.findings if f.device and f.device in (device.id, device.parent)]
        causes = causes or [f for f in self.report.findings if f.device is None]
        return joined(f"{device.id} is unavailable.", *with_fixes(causes))

    def torch_names(self, ids: Sequence[str], mask: Mask) -> Mapping[str, str]:
        return self.vendor.pinning.torch_names(ids, mask, self.report) if self.in_torch else {}

    @property
    def set_since_launch(self) -> list[str]:
        """The variables that something other than a pin has set. No pin is restored over them."""
        names = (name for name in self.launch if name not in self.vendor.layout_variables)
        return [name for name in names if self.launch[name] != self.unpinned[name]]

    def plan(self, chosen: Sequence[Device]) -> PinPlan:
        return self.vendor.pinning.plan(chosen, (self.launch, self.unpinned), self.report)

    def in_runtime_order(self, chosen: Sequence[Device]) -> tuple[Device, ...]:
        return tuple(self.vendor.pinning.in_runtime_order(chosen, self.report))


class MachineState(NamedTuple):
    """The public snapshot, with the private records from which it was made."""

    snapshot: Snapshot
    probes: ProbeResults
    vendors: tuple[VendorState, ...]
    # What this kernel's frameworks hold, by device id.
    pools: Mapping[str, Pool]
    xla_type: str | None
    # The user's other kernels that have pinned a device, by its id.
    claims: Mapping[str, Sequence[str]]
    # By vendor, the pin after a restart, if any. Only for those whose pin can change no sooner.
    after_restart: Mapping[str, tuple[str, ...] | None]

    def wanted_pin(self, state: VendorState) -> tuple[str, ...] | None:
        """The pin that clicks change: the present one or, once it is too late, that after a restart."""
        return self.after_restart.get(state.vendor.name, state.pin)
