"""The note under a vLLM engine that did not start."""

from __future__ import annotations

import math

from accel_widget.doctor.errors import FailedAllocation
from accel_widget.failures import device_notes
from accel_widget.failures.note import Note, Surroundings, move_to, roomiest
from accel_widget.failures.out_of_memory import out_of_memory_note
from accel_widget.frameworks.vllm_start import Demand
from accel_widget.model import Device
from accel_widget.state import MachineState
from accel_widget.text.advice import Message, as_advice
from accel_widget.wording import GIB, size

# The engine measures what is free once its own context is on the device.
_CONTEXT = GIB


def short_of_memory(demand: Demand, machine: MachineState, around: Surroundings) -> Note | None:
    """None if the engine failed in its child, and nothing shows that memory was why."""
    wanted = _devices(demand, machine)
    short = [device for device in wanted if _is_short(device, demand.share)]
    if not (short or demand.is_about_memory):
        return None
    if not (short or wanted):
        return out_of_memory_note(FailedAllocation(None, None, None), machine, around)
    device = min(short or wanted, key=lambda device: device.memory.free or 0)
    kind, _, ordinal = (device.torch_device or "").partition(":")
    note = out_of_memory_note(
        FailedAllocation(kind, int(ordinal or 0), None, demand.is_about_memory), machine, around
    )
    free, total = device.memory.free, device.memory.total
    if demand.is_too_small:
        advice = "Give vLLM a higher `gpu_memory_utilization`, a lower `max_model_len` or a smaller model."
        return note._replace(advice=(*note.advice, advice))
    if free is None or not total or not short:
        return note
    needed = round(demand.share * total)
    fact = f"vLLM starts only with {size(needed)} free (gpu_memory_utilization={demand.share:g})"
    more: list[Message] = []
    if (fitting := math.floor(100 * (free - _CONTEXT) / total) / 100) >= 0.05:
        more.append(f"To use only what is free, give vLLM `gpu_memory_utilization={fitting:g}`.")
    state = next(state for state in machine.vendors if device.id in state.readings)
    spare = roomiest(state, [device.id, *machine.claims])
    actions = [action for advice in note.advice for action in as_advice(advice).actions]
    is_said = any(action.words[0] == "pin" for action in actions)
    if spare and len(demand.ordinals) == 1 and not is_said and not _is_short(spare, demand.share):
        more.append(move_to(spare, state).after(f"{spare.id} is free."))
    return Note(note.headline, (fact, *note.facts), (*note.advice, *more))


def unexplained(machine: MachineState) -> Note:
    headline = "vLLM's engine failed in a child process, which printed its own error above."
    return device_notes.what_is_known(machine, None)._replace(headline=headline)


def _devices(demand: Demand, machine: MachineState) -> list[Device]:
    """vLLM takes the first of the visible devices."""
    for state in sorted(machine.vendors, key=lambda state: state.vendor.software.preference):
        named = {d.torch_device.partition(":")[2]: d for d in state.devices if d.torch_device}
        if found := [d for at, d in named.items() if at.isdecimal() and int(at) in demand.ordinals]:
            return found
    return []


def _is_short(device: Device, share: float) -> bool:
    free, total = device.memory.free, device.memory.total
    return free is not None and total is not None and free < share * total
