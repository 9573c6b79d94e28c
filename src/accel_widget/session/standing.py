"""Where this kernel stands with one vendor, and what it may still pin. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from accel_widget import log
from accel_widget.model import Device, Finding, PinError
from accel_widget.session.identity import Mark
from accel_widget.session.latch import Latch
from accel_widget.session.once import computed_once
from accel_widget.vendors.contract import Mask, Plan, Reading, Report, Vendor, Visibility
from accel_widget.wording import listed

# What made a pin: a line that names devices, `pin auto`, a button, or the restore after a restart.
Origin = Literal["code", "auto", "click", "restored"]


@dataclass(frozen=True)
class Pinned:
    devices: tuple[str, ...]
    # The variables that pins have written, as they were before.
    saved: Mask
    written: Mask
    # True if the runtime had started by then, so that no pin has ever reached it.
    late: bool
    origin: Origin
    claims: tuple[Mark, ...]
    # Whether it was also saved for a restart.
    lasting: bool
    # For a click, the pin in code that it took the place of. That line is still in the notebook.
    replaced: Pinned | None

    @property
    def in_code(self) -> bool:
        return self.origin in ("code", "auto")

    @property
    def code_pin(self) -> Pinned | None:
        """The pin that the notebook's code makes when it runs again."""
        return self if self.in_code else self.replaced


@dataclass(frozen=True)
class Standing:
    vendor: Vendor
    report: Report
    launch: Mask
    allocation: Visibility
    mask: Mask
    latch: Latch | None
    record: Pinned | None
    # What any vendor's pin has written, as it was before.
    unpinned: Mask
    # False where torch's names for these devices mean another vendor's.
    in_torch: bool

    @computed_once
    def current(self) -> Visibility:
        return self.vendor.visibility(self.mask, self.report)

    @property
    def layout(self) -> dict[str, str]:
        return {
            name: value for name in self.vendor.layout_variables if (value := self.mask[name]) is not None
        }

    @computed_once
    def readings(self) -> dict[str, Reading]:
        return {reading.device.id: reading for reading in self.report.readings}

    @computed_once
    def pin(self) -> tuple[str, ...] | None:
        """The pinned ids, unless an edit of the variables or the runtime's own answer has undone the pin.

        A fault that only leaves this in doubt does not.
        """
        if self.record is None:
            return None
        ids = self.record.devices
        if self.latch is None:
            is_meant = self.current.allowed == ids or self._is_as_pinned(self.mask)
            holds = is_meant and set(self.current.visible or ()) <= set(ids)
        elif self.latch.visible is None:
            has_fault = any(finding.severity == "error" for finding in self.report.findings)
            holds = has_fault and not self.record.late and self._is_as_pinned(self.latch.mask or self.mask)
        else:
            holds = self.latch.admits(Visibility(ids, ids))
        return ids if holds else None

    def _is_as_pinned(self, mask: Mask) -> bool:
        return self.record is not None and all(self.record.written[name] == mask[name] for name in mask)

    @computed_once
    def seen(self) -> Latch | Visibility:
        """What this kernel's code sees. Where a fault leaves a pin's mask in doubt, what the pin meant."""
        found = self.latch or self.current
        if found.visible is not None or self.pin is None or self.vendor.one_per_process:
            return found
        is_whole = all(
            i in self.readings and self.readings[i].device.state != "unavailable" for i in self.pin
        )
        return Visibility(self.pin, self.pin, ordered=is_whole)

    @computed_once
    def devices(self) -> tuple[Device, ...]:
        seen = self.seen
        allowed, visible = self.allocation.allowed, seen.visible
        if allowed is not None:
            allowed += tuple(d.parent for d in self.report.devices if d.parent and d.id in allowed)
        mask = self.latch and self.latch.mask
        names = self.torch_names(visible, mask or self.mask) if visible and seen.ordered else {}
        unmasked = self.launch == dict.fromkeys(self.launch)
        return tuple(
            replace(
                device,
                allocated=unmasked or (None if allowed is None else device.id in allowed),
                visible=None if visible is None else device.id in visible,
                pinned=device.id in (self.pin or ()),
                torch_device=names.get(device.id),
            )
            for device in self.report.devices
        )

    def torch_names(self, ids: Sequence[str], mask: Mask) -> Mapping[str, str]:
        return self.vendor.torch_names(ids, mask, self.report) if self.in_torch else {}

    def torch_names_if_pinned(self, ids: Sequence[str]) -> Mapping[str, str]:
        """What torch would call these devices in a new process. Empty if they cannot be pinned now."""
        by_id = {device.id: device for device in self.devices}
        if ids and set(ids) <= set(by_id):
            with log.suppress(PinError):
                plan = self.vendor.plan([by_id[id_] for id_ in ids], self.inherited, self.report)
                return self.torch_names(ids, {**self.mask, **plan.variables})
        return {}

    def spare(self, claimed: Collection[str]) -> list[Device]:
        """The devices to recommend: free, healthy, in the allocation, and pinned by no other kernel."""
        free = [d for d in self.devices if d.allocated and d.state == "free" and d.id not in claimed]
        return [device for device in free if not self.faults_of(device)]

    def faults_of(self, device: Device) -> list[Finding]:
        about_it = (f for f in self.report.findings if f.device and f.device in (device.id, device.parent))
        return [finding for finding in about_it if finding.severity != "info"]

    @computed_once
    def findings(self) -> list[Finding]:
        found = list(self.report.findings)
        if not self.report.readings:
            return found
        if self.pin != ():  # Hiding everything is no fault where it was asked for.
            found += map(self._about_our_mask, self.current.findings)
        if self.allocation.allowed is None:
            found += [finding for finding in self.allocation.findings if finding not in found]
        if self.latch is not None:
            message, fix = f"{self._started} in this kernel.", "A different pin needs a restart."
            found.append(Finding(f"{self.vendor.name}.runtime-started", "info", message, fix))
        return [*found, *self._discrepancies()]

    def _about_our_mask(self, finding: Finding) -> Finding:
        """The vendor's fix is to correct the variable, which for a pin's own value means pinning again."""
        if not self.pin or not self._is_as_pinned(self.mask) or self.current.visible is not None:
            return finding
        pinned = [device for id_ in self.pin for device in self.devices if device.id == id_]
        if any(device.state == "unavailable" for device in pinned):
            return replace(finding, fix="Pin a device that works.")
        return replace(finding, fix=f"To be sure of your devices, pin them again: {self.magic(pinned)}")

    def _discrepancies(self) -> Iterator[Finding]:
        """Where the pin, the variables and the runtime have come apart."""
        expected = self.record.written if self.record else self.launch
        edited = " and ".join(name for name in self.mask if self.mask[name] != expected[name])
        if self.record is not None and self.pin is None:
            broken = f"The pin of {listed(self.record.devices)} does not hold"
            if self.latch is not None:
                fix = "Restart the kernel, pin in the first cell, and follow the pin's reply."
                yield Finding("mask.pin-broken", "error", f"{broken}: {self._keeps}.", fix)
            else:
                cause = f"{edited} was changed" if edited else "the driver now numbers its devices otherwise"
                fix = "Pin again, or run %accel unpin."
                yield Finding("mask.pin-broken", "warning", f"{broken}: {cause}.", fix)
        elif edited and self.latch and self.latch.visible is not None and not self.latch.admits(self.current):
            yield Finding(
                "mask.changed-after-start",
                "warning",
                f"{edited} was changed after the start, but {self._keeps}.",
                "Only commands that it launches follow the new value. Restart the kernel to apply it.",
            )

    @property
    def _keeps(self) -> str:
        if self.latch and not self.latch.certain:
            return "this kernel would then never see one"
        visible = self.latch.visible if self.latch else None
        return (
            "what this kernel sees cannot be told"
            if visible is None
            else f"this kernel keeps {listed(visible)}"
        )

    @property
    def keeps(self) -> str:
        """Why it is too late, as a sentence without its full stop."""
        return f"{self._started}, and {self._keeps}"

    @property
    def _started(self) -> str:
        verb = (
            "has started" if self.latch and self.latch.certain else "may have started with no device visible"
        )
        return f"{self.vendor.runtime_name} {verb}"

    def whole_allocation(self) -> tuple[Device, ...]:
        """What `all` means. Its order is not the user's choice, so a started runtime's order wins."""
        if self.allocation.allowed is None:
            raise self.unclear_allocation()
        by_id = {device.id: device for device in self.devices}
        ids = list(self.allocation.allowed)
        if not ids or not set(ids) <= set(by_id):
            raise PinError(
                "This kernel's allocation is empty, or a device of it is gone. %accel info says why."
            )
        if self.latch and self.latch.visible and set(self.latch.visible) == set(ids):
            ids = list(self.latch.visible)
        return tuple(by_id[id_] for id_ in ids)

    @computed_once
    def inherited(self) -> tuple[Mask, Mask]:
        """The mask at launch, and the present one without our pins."""
        return self.launch, {name: self.unpinned.get(name, value) for name, value in self.mask.items()}

    @property
    def set_since_launch(self) -> list[str]:
        """The variables that something other than a pin has set. No pin is restored over them."""
        launch, unpinned = self.inherited
        return [n for n in launch if n not in self.vendor.layout_variables and launch[n] != unpinned[n]]

    @property
    def launch_values(self) -> dict[str, str]:
        return {name: value for name, value in self.launch.items() if value is not None}

    def plan_pin(self, chosen: Sequence[Device], *, force: bool) -> Plan:
        """The variables for a pin, or a PinError that says why it would not be true even in time."""
        ids = tuple(device.id for device in chosen)
        already_seen = self.latch is not None and self.latch.visible == ids
        for device in () if already_seen else chosen:
            self._check_usable(device)
            if not force:
                self.check_allocated(device)
        plan = self.vendor.plan(chosen, self.inherited, self.report)
        if self._under(plan).visible != ids:
            raise PinError(
                f"No value of {self.vendor.variables[0]} is sure to expose exactly {listed(ids)} here."
            )
        return plan

    def _under(self, plan: Plan) -> Visibility:
        return self.vendor.visibility({**self.mask, **plan.variables}, self.report)

    def is_too_late(self, plan: Plan) -> bool:
        if (latch := self.latch) is None:
            return False
        # The same devices under other names are other parts of them, as with Neuron's cores.
        ids, mask = latch.visible or (), {**self.mask, **plan.variables}
        is_renamed = self.torch_names(ids, mask) != self.torch_names(ids, latch.mask or mask)
        return is_renamed or not latch.admits(self._under(plan))

    @property
    def is_too_late_to_unpin(self) -> bool:
        return self.record is not None and not self.record.late and self.is_too_late(Plan(self.inherited[1]))

    def magic(self, chosen: Sequence[Device]) -> str:
        force = "" if all(device.allocated for device in chosen) else " --force"
        return f"%accel pin {','.join(device.id for device in chosen) or 'none'}{force}"

    def _check_usable(self, device: Device) -> None:
        if slices := [other.id for other in self.devices if other.parent == device.id]:
            raise PinError(f"{device.id} is split into slices. Pin one of them: {listed(slices)}.")
        if self.readings[device.id].is_down:
            raise PinError(self.why_unavailable(device))

    def why_unavailable(self, device: Device) -> str:
        causes = [f for f in self.report.findings if f.device and f.device in (device.id, device.parent)]
        causes = causes or [f for f in self.report.findings if f.device is None]
        return " ".join([f"{device.id} is unavailable.", *(f"{f.message} {f.fix}" for f in causes)])

    def check_allocated(self, device: Device) -> None:
        if self.allocation.allowed is None:
            raise self.unclear_allocation()
        if not device.allocated:
            given = " ".join(f"{name}={value!r}" for name, value in self.launch_values.items())
            raise PinError(
                f"{device.id} is outside this kernel's allocation: it was launched with {given}, which "
                f"allows {listed(self.allocation.allowed)}. If you may use {device.id} anyway, add --force."
            )

    def unclear_allocation(self) -> PinError:
        why = " ".join(f"{finding.message} {finding.fix}" for finding in self.allocation.findings)
        return PinError(
            f"This kernel's allocation is unclear. {why} To pin anyway, name devices and add --force."
        )

    def too_late(self, action: str, advice: str) -> PinError:
        return PinError(f"Too late to {action}. {self.keeps}. {advice}")
