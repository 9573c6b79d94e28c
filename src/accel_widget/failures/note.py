"""The note under a failed cell, and the advice that several notes give."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from accel_widget.holders.others import OtherProcesses
from accel_widget.model import Device
from accel_widget.state import MachineState, VendorState
from accel_widget.system.container import how_to_get_a_gpu
from accel_widget.system.processes import is_this_kernel
from accel_widget.text.advice import Action, Advice, Message, accel, python
from accel_widget.text.reply import Paragraph, as_text, heading, paragraph
from accel_widget.usage.recorder import Recorder
from accel_widget.vendors.readings import DeviceReading
from accel_widget.wording import holder_facts, holder_title, size

_MOST_HOLDERS = 4


class Note(NamedTuple):
    headline: str
    # Who holds what, or why a device is down.
    facts: tuple[Message, ...] = ()
    # What to do next.
    advice: tuple[Message, ...] = ()
    # Whether the headline says which worker the error came from.
    names_the_worker: bool = False

    def paragraphs(self) -> list[Paragraph]:
        facts = [paragraph(fact, "fact") for fact in self.facts]
        return [heading(self.headline), *facts, *(paragraph(advice, "step") for advice in self.advice)]

    def __str__(self) -> str:
        return f"accel_widget: {as_text(self.paragraphs())}"


# Reading the machine takes a moment, so it is done only for an error that needs it.
MachineReader = Callable[[], MachineState]


class Surroundings(NamedTuple):
    """What a note can draw on besides the machine. The doctor and `verify` have none of it."""

    # IPython's, with the user's variables.
    shell: Any = None
    recorder: Recorder | None = None
    others: OtherProcesses | None = None

    def forgotten_on(self, devices: Sequence[str], machine: MachineState) -> tuple[Message, ...]:
        """Advice about the user's own forgotten processes."""
        if self.others is None:
            return ()
        return self.others.advice(machine.probes.reports, devices)


NO_SURROUNDINGS = Surroundings()


def holder_lines(reading: DeviceReading, *, with_kernel: bool = True) -> Iterator[str]:
    """Largest first, each with its memory where that is known."""
    listed = [holder for holder in reading.device.holders or () if with_kernel or not is_this_kernel(holder)]
    listed.sort(key=lambda holder: -(holder.memory or 0))
    for holder in listed[:_MOST_HOLDERS]:
        if is_this_kernel(holder):
            title = "This kernel"
        else:
            title = "A child of this kernel" if holder.own else holder_title(holder)
            title += f" ({', '.join(holder_facts(holder))})"
        probably = "probably " if holder.inferred else ""
        yield title if holder.memory is None else f"{title}: {probably}{size(holder.memory)}"
    if len(listed) > _MOST_HOLDERS:
        yield f"{len(listed) - _MOST_HOLDERS} more processes"
    if reading.own_together:
        yield f"This notebook's processes together: probably {size(reading.own_together)}"


def roomiest(state: VendorState, excluded: Collection[str]) -> Device | None:
    """The spare device that has the most memory."""
    return max(state.spare(excluded), key=lambda device: device.memory.free or 0, default=None)


def move_to(device: Device, state: VendorState) -> Advice:
    if state.runtime is None:
        return Advice("To use it:", accel("pin", device.id))
    return Advice("To use it, run this and restart the kernel:", accel("pin", device.id, on_restart=True))


def no_such_device(*, has_another: bool) -> Message:
    """The advice for code that asks for a kind of accelerator that is not here."""
    return (None if has_another else how_to_get_a_gpu()) or Advice(
        "Use the device that is here:", python("import accel_widget; device = accel_widget.best_device()")
    )


def pin_first(pin: Action, effect: str, state: VendorState) -> Advice:
    when = "" if state.runtime is None else ", as the first line after a restart"
    return Advice(f"This {effect}{when}:", pin)
