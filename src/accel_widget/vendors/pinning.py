"""What a vendor provides so that its devices can be pinned. It runs in the kernel, and loads no library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from accel_widget.model import Device, Finding, PinError
from accel_widget.system import container
from accel_widget.text.advice import Advice, Message, set_variable, unset_variable
from accel_widget.vendors.readings import DriverReport

# A vendor's variables, by name. None is an unset variable.
Mask = Mapping[str, str | None]


def mask_fix(variable: str, showing_all: str | None, *, is_gpu: bool = True) -> Message:
    """For a mask that hides devices by mistake. `showing_all` is the value that hides none, if one does."""
    if is_gpu and container.in_slurm_job():
        # The other devices are other jobs', so no wider mask is offered.
        asking = container.how_to_get_a_gpu()
        return asking or f"Slurm sets {variable} for the job. Remove the line that changes it."
    if container.in_pid_namespace() and showing_all is not None:
        prose = "A container numbers its devices from 0, whatever the host calls them. To show them all"
    else:
        prose = "Correct it where it is set. To show every device, if you may use them all"
    command = unset_variable(variable) if showing_all is None else set_variable(variable, showing_all)
    return Advice(f"{prose}, run this before your code first looks for one:", command)


def numbers_below(count: int) -> str:
    return ",".join(map(str, range(count)))


@dataclass(frozen=True)
class Visibility:
    """What a mask means on a machine, as device ids. None: it cannot be told."""

    # What the mask names, which can be more than one process sees.
    allowed: tuple[str, ...] | None
    # What a runtime started under the mask sees, in the runtime's order if `ordered`.
    visible: tuple[str, ...] | None
    ordered: bool = True
    # What else the user's code needs in order to reach a device, or to keep off it, by id.
    hints: Mapping[str, str] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()


class PinPlan(NamedTuple):
    """The variables that make a pin, and what the reply must add."""

    variables: Mask
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # What the user's code must do before the runtime starts, if the pin is to bind.
    requirement: str | None = None


class RuntimeStatus(NamedTuple):
    """How far the vendor's runtime has come in this process.

    `loaded` is a runtime that may have tried to start and found no device, which leaves no trace.
    """

    phase: Literal["absent", "loaded", "started"]
    # What a started runtime sees, in the form that `Pinning.identify` takes. None: it would not say.
    identities: tuple[str, ...] | None = None
    # False where a sign of the start can come before the runtime reads its mask.
    settled: bool = True


class Pinning:
    """These defaults describe a vendor that has no mask. One that has gives the first three methods."""

    runtime_name = "The runtime"
    # False where the runtime lists devices by their index, whatever the order of the mask.
    keeps_order = True
    # False where a process has one device, which torch calls by its type alone.
    torch_numbers = True
    why_no_pin = "These devices cannot be pinned or hidden: every process sees them all."

    def __init__(self, torch_type: str) -> None:
        self._torch_type = torch_type

    def visibility(self, mask: Mask, report: DriverReport) -> Visibility:
        """Read a mask as the driver does."""
        return Visibility(report.ids, report.ids)

    def plan(self, chosen: Sequence[Device], inherited: Sequence[Mask], report: DriverReport) -> PinPlan:
        """The variables that expose exactly `chosen`. Raises PinError where none can.

        `inherited` is the mask at launch, then the present one without our own pin.
        """
        raise PinError(self.why_no_pin)

    def runtime(self) -> RuntimeStatus:
        """Look at the runtime in this process without starting it. Called around every cell."""
        return RuntimeStatus("absent")

    def identify(self, identities: Sequence[str], report: DriverReport) -> tuple[str, ...] | None:
        """The ids for the identities that `runtime` gave, or None if one is not in the report.

        Here they are open nodes, and each reading has its own in `extra["nodes"]`.
        """
        ids = {node: r.device.id for r in report.readings for node in r.extra.get("nodes", ())}
        if not all(node in ids for node in identities):
            return None
        return tuple(dict.fromkeys(id_ for node, id_ in ids.items() if node in identities))

    def in_runtime_order(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        """How a runtime will list the devices of a pin."""
        return chosen if self.keeps_order else sorted(chosen, key=lambda device: device.index)

    def smallest_pin(self, chosen: Sequence[Device], report: DriverReport) -> Sequence[Device]:
        """The smallest allowed set that has these devices in it, or none. Most vendors allow any set."""
        return chosen

    def torch_names(self, visible: Sequence[str], mask: Mask, report: DriverReport) -> Mapping[str, str]:
        """What torch calls a runtime's devices, by id. One that torch passes over is left out."""
        if not self.torch_numbers:
            return dict.fromkeys(visible, self._torch_type)
        return {id_: f"{self._torch_type}:{position}" for position, id_ in enumerate(visible)}

    def mask_changed(self) -> None:
        """Drop what the user's frameworks remember of the old mask."""
