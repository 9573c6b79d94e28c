"""Notes about a device that is taken, renumbered or missing from a launch, or whose fault is unknown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accel_widget.failures.launcher_command import LauncherCall
from accel_widget.failures.note import (
    Note,
    Surroundings,
    holder_lines,
    move_to,
    pin_first,
    roomiest,
)
from accel_widget.frameworks.contract import ASK_THE_DOCTOR, KnownError
from accel_widget.frameworks.torch_build import loaded_torch
from accel_widget.model import Device
from accel_widget.state import MachineState, VendorState
from accel_widget.system.processes import is_held_here
from accel_widget.text.advice import Advice, Message, accel
from accel_widget.wording import count_devices, listed, size

_MOST_DEVICES = 8


def what_is_known(machine: MachineState, error: KnownError | None) -> Note:
    """For a device's error that no finding explains."""
    headline = "The cause of this device error cannot be told from here."
    advice: list[Message] = [ASK_THE_DOCTOR]
    kind = error and error.torch_type
    devices = [d for d in machine.snapshot.devices if d.visible is not False]
    if silent := unheard(machine):
        drivers = " and ".join(state.vendor.title for state in silent)
        headline = f"The {drivers} driver has not answered yet, so the cause of this error is not known."
    elif error and error.problem == "no such ordinal":
        headline = "This code names a device that this kernel does not have."
        if names := sorted({device.torch_device for device in devices if device.torch_device}):
            advice.insert(0, f'Use a name that it has, such as `device = "{names[0]}"`.')
    elif error and error.usual_cause:
        headline = error.usual_cause
        if error.problem == "obscure":
            headline = f"Probably, {headline}"
        if error.fix:
            advice.insert(0, error.fix)
    if kind is None and not (error and error.problem == "no such ordinal"):
        return Note(headline, (), tuple(advice))  # It names no device.
    return Note(headline, tuple(_what_is_there(devices, machine)), tuple(advice))


def _what_is_there(devices: Sequence[Device], machine: MachineState) -> Iterator[str]:
    for device in devices[:_MOST_DEVICES]:
        name = f" ({device.torch_device} in your code)" if device.torch_device else ""
        room = "" if device.memory.free is None else f", with {size(device.memory.free)} of memory left"
        yield f"{device.id}{name}: {device.state}{room}"
    if len(devices) > _MOST_DEVICES:
        yield f"and {len(devices) - _MOST_DEVICES} more"
    if hidden := [device.id for device in machine.snapshot.devices if device.visible is False]:
        yield f"Hidden from this kernel: {count_devices(len(hidden))}"
    elif not devices and not unheard(machine):
        yield "No accelerator was found on this machine"
    if (torch := loaded_torch()) and torch.toolkit:
        yield f"torch {torch.version} is built for {torch.toolkit}"
    elif torch and not any(state.vendor.software.works_with(torch) for state in machine.vendors):
        yield f"torch {torch.version} is a CPU build"


def unheard(machine: MachineState) -> list[VendorState]:
    """The vendors whose driver has said nothing so far."""
    late = (state for state in machine.vendors if state.vendor.name in machine.probes.late)
    return [state for state in late if not (state.report.readings or state.report.findings)]


def _visible(vendor: str, machine: MachineState) -> list[Device]:
    return [d for d in machine.snapshot.devices if d.vendor == vendor and d.visible is not False]


def had_a_choice(vendor: str, machine: MachineState) -> bool:
    """Whether a runtime that takes any one free device had such a device."""
    takes_one = any(s.vendor.name == vendor and s.vendor.one_per_process for s in machine.vendors)
    return takes_one and any(device.state == "free" for device in _visible(vendor, machine))


def is_one_taken(vendor: str, machine: MachineState) -> bool:
    is_taken = any(device.state == "busy" and device.exclusive for device in _visible(vendor, machine))
    return is_taken and not had_a_choice(vendor, machine)


def not_taken(vendor: str, machine: MachineState) -> tuple[str, ...]:
    devices = _visible(vendor, machine)
    if not devices or any(device.state != "free" for device in devices):
        return ()
    free = f"{devices[0].id} is" if len(devices) == 1 else f"all {len(devices)} that this kernel sees are"
    return (f"No card is taken: {free} free",)


def busy(vendor: str, machine: MachineState, around: Surroundings) -> Note | None:
    """None if no device is busy, since the same errors also come from a missing node or permission."""
    state = next((s for s in machine.vendors if s.vendor.name == vendor), None)
    in_use = [d for d in state.devices if d.state == "busy" and d.visible is not False] if state else []
    if state is None or not in_use:
        return None
    taken = [device for device in in_use if device.exclusive]
    if not taken:
        note = _refused_though_shared(in_use, state, machine)
        return note._replace(
            advice=(*around.forgotten_on([device.id for device in in_use], machine), *note.advice)
        )
    verb = "serves" if len(taken) == 1 else "each serve"
    headline = f"{listed(d.id for d in taken)} {verb} one process at a time, and {_is(taken)} taken."
    advice: Message
    if all(map(is_held_here, taken)):
        advice = (
            "Only a restart releases it. Restart the kernel, and start other processes before using it here."
        )
    elif not state.vendor.variables:
        advice = "End that process or wait for it. Then restart the kernel."
    elif spare := roomiest(state, machine.claims):
        advice = move_to(spare, state).after(f"{spare.id} is free.")
    else:
        advice = pin_first(accel("pin", "auto", wait="10m"), "waits for a free device", state)
    again = ("If the error then repeats, restart the kernel: a runtime can remember a failed start.",)
    forgotten = around.forgotten_on([device.id for device in taken], machine)
    return Note(headline, _who_holds(taken, state), (*forgotten, advice, *(() if state.runtime else again)))


def _refused_though_shared(in_use: Sequence[Device], state: VendorState, machine: MachineState) -> Note:
    """Another process is no cause by itself on a device that is not exclusive."""
    ids = listed(device.id for device in in_use)
    if all(device.exclusive is False for device in in_use):
        headline = f"{ids} {_is(in_use)} in use, but can be shared, so that alone does not explain this."
    else:
        headline = f"{ids} {_is(in_use)} in use. The driver does not say whether that keeps others out."
    down = [d for d in state.devices if d.state == "unavailable" and d.visible is not False]
    down = [device for device in down if not state.readings[device.id].split]
    advice: list[Message] = ["A device that has a fault gives the same error.", ASK_THE_DOCTOR]
    if spare := roomiest(state, machine.claims):
        advice.append(move_to(spare, state).after(f"{spare.id} is free."))
    return Note(headline, _who_holds([*in_use, *down], state), tuple(advice))


def renumbered(machine: MachineState) -> Note | None:
    """None without a pin: the number is then simply wrong."""
    state = next((s for s in machine.vendors if s.pin is not None), None)
    if state is None or state.pin is None:
        return None
    devices = {device.id: device for device in state.devices if device.pinned and device.torch_device}
    if not (named := [devices[id_] for id_ in state.pin if id_ in devices]):
        return None
    first = named[0].torch_device
    return Note(
        f"The pin leaves this kernel {count_devices(len(state.pin))}, numbered from 0.",
        tuple(f"{device.id} is {device.torch_device} in your code" for device in named[:_MOST_DEVICES]),
        (f'Use `device = "{first}"`, or for a checkpoint `torch.load(path, map_location="{first}")`.',),
    )


def too_few(launch: LauncherCall, machine: MachineState) -> Note | None:
    """None if the launcher had the devices that it asked for, and so failed for another reason."""
    candidates = [s for s in machine.vendors if any(not r.integrated for r in s.report.readings)]
    candidates = [state for state in candidates if state.vendor.variables]
    if not candidates:
        return None
    state = max(candidates, key=lambda s: (s.pin is not None, len(s.devices)))
    own_mask = {name: value for name, value in launch.variables.items() if name in state.mask}
    # A launched process reads the variables as they are now, whatever this kernel's runtime has kept.
    allowed = state.vendor.pinning.visibility({**state.mask, **own_mask}, state.report).allowed
    if allowed is None:
        return None
    reach = [device for device in state.devices if device.id in allowed]
    taken = [device for device in reach if _is_taken(device, state)]
    left = len(reach) - len(taken)
    # XLA launchers count cores, of which a chip can have several.
    if launch.processes <= left or (state.vendor.torch_type == "xla" and not taken):
        return None
    facts = _who_holds(taken, state)
    if launch.processes > len(reach):
        inherited = "This kernel's environment" if state.pin is None else "The pin"
        limit = "The command's mask" if own_mask else inherited
        facts = (f"{limit} allows {listed(device.id for device in reach)}", *facts)
    advice: list[Message] = [f"To run on what is left, use `{launch.option} {left}`."] if left else []
    mine = [device for device in taken if is_held_here(device)]
    possible = [d for d in state.devices if d.allocated and d.state != "unavailable"]
    if mine:
        advice.append(_let_go(mine))
    if launch.processes > left + len(mine) and launch.processes <= len(possible) and not own_mask:
        line = accel("pin", "auto", count=launch.processes, wait="10m")
        advice.append(pin_first(line, f"gets {count_devices(launch.processes)}", state))
    rest = f"{left or 'none'} {'are' if left > 1 else 'is'} left for it"
    headline = f"{launch.launcher} asked for {count_devices(launch.processes)}, and {rest}."
    return Note(headline, facts, tuple(advice) or (Advice("To see every device:", accel("info")),))


def _is_taken(device: Device, state: VendorState) -> bool:
    """A device that can be shared is no obstacle while most of its memory is free."""
    if device.state == "unavailable":
        return not state.readings[device.id].recovering
    free, total = device.memory.free, device.memory.total
    crowded = free is not None and total is not None and free < total / 2
    return device.state == "busy" and (bool(device.exclusive) or crowded)


def _let_go(mine: Sequence[Device]) -> Message:
    ids = listed(device.id for device in mine)
    if any(device.exclusive for device in mine):
        return f"Only a restart releases {ids}. Restart the kernel, and launch before any cell uses a device."
    return Advice(f"To release what can be of this kernel's memory on {ids}:", accel("free"))


def _who_holds(devices: Sequence[Device], state: VendorState) -> tuple[Message, ...]:
    facts: list[Message] = []
    for device in devices[:_MOST_DEVICES]:
        if device.state == "unavailable":
            facts += state.why_unavailable(device)
        else:
            names = "; ".join(holder_lines(state.readings[device.id]))
            facts.append(f"{device.id}: {names or 'a process that cannot be seen from here'}")
    if len(devices) > _MOST_DEVICES:
        facts.append(f"and {len(devices) - _MOST_DEVICES} more")
    return tuple(facts)


def _is(devices: Sequence[Device]) -> str:
    return "is" if len(devices) == 1 else "are"
